"""The commands, and the options that come before them."""

import os
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option, Typer

from trtbake import __version__
from trtbake.cli import (
    add,
    bench,
    build,
    cache,
    catalogue,
    deploy,
    doctor,
    images,
    lock,
    plan,
    render,
    report,
    run,
    upgrading,
)
from trtbake.failures import TRACEBACK_VARIABLE

# Rich's help pages take longer to import than all the rest.
app = Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        from trtbake.diagnostics.commit import origin_text

        print(f"trtbake {__version__} ({origin_text()})")
        raise Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def options(
    context: Context,
    file: Annotated[Path, Option("-f", "--file", metavar="FILE", help="The catalogue.")] = Path("models.yaml"),
    traceback: Annotated[bool, Option("--traceback", help="Show where a failure came from.")] = False,
    version: Annotated[
        bool, Option("--version", help="Print the version and the commit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Turn an entry in models.yaml into a self-contained TensorRT-LLM server image."""
    context.obj = file
    if traceback:
        os.environ[TRACEBACK_VARIABLE] = "1"


app.command()(catalogue.init)
app.command()(add.add)
app.command("list")(catalogue.list_models)
app.command()(plan.plan)
app.command()(lock.lock)
app.command()(render.render)
app.command()(build.build)
app.command()(run.run)
app.add_typer(images.app)
app.add_typer(upgrading.app)
app.command()(deploy.deploy)
app.command()(bench.bench)
app.command()(doctor.doctor)
app.command()(report.report)
app.add_typer(cache.app, name="cache")
