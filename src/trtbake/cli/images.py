"""The commands that work on a finished image."""

from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from trtbake.bake.options import ExecutorName
from trtbake.cli import options
from trtbake.cli.remote import Ssh, far_arguments
from trtbake.errors import Refused
from trtbake.oci.options import USUAL_PARALLEL
from trtbake.progress import print_table
from trtbake.serve.verify.names import USUAL_READY_SECONDS, CheckName

app = Typer(rich_markup_mode=None)

Parallel = Annotated[int, Option(min=1, max=16, metavar="N", help="Blobs to send at a time.")]


@app.command()
def verify(
    context: Context,
    image: options.NameOrImage,
    as_json: options.Json = False,
    attach: Annotated[bool, Option("--attach", help="Add the report to the pushed image's records.")] = False,
    only: Annotated[list[CheckName] | None, Option(metavar="CHECK", help="Run just this. May be repeated.")] = None,
    ready_seconds: Annotated[int, Option(min=1, help="How long the server may take to start.")] = USUAL_READY_SECONDS,
    gpu: options.Gpu = None,
    executor: options.Executor = ExecutorName.DOCKER,
    ssh: Ssh = None,
    locked: options.Locked = False,
) -> None:
    """Start the server, and prove that it works."""
    import json
    import sys

    from trtbake.serve.subject import SubjectFinder
    from trtbake.serve.verify import verifier
    from trtbake.serve.verify.attach import verify_and_attach

    if attach and only:
        raise Refused("a partial report can't be attached", "Leave out --only.")
    if ssh is not None:
        from trtbake.ship.remote.errand import Errand

        errand = Errand(host=ssh, file=context.obj, gpu=gpu, needs_docker=executor != ExecutorName.LOCAL)
        raise Exit(errand.about(image).run(far_arguments(context)))
    finder = SubjectFinder(context.obj, gpu, executor, locked)
    if attach:
        report = verify_and_attach(finder, image, ready_seconds)
    else:
        with finder.find(image, only_to_verify=True) as subject:
            report = verifier.verify(subject, only=only or (), ready_seconds=ready_seconds)
    if as_json:
        print(json.dumps(report.as_json(), indent=2))
    elif not (sys.stdout.isatty() and sys.stderr.isatty()):  # A terminal has shown each check already.
        print_table(report.rows())
    if report.failures:
        raise report.error(
            "Don't deploy this image. Check the model's files, `dtype`, `quantization` and `chat_template`."
        )


@app.command()
def inspect(
    context: Context, image: options.NameOrImage, as_json: options.Json = False, gpu: options.Gpu = None
) -> None:
    """Show an image's model, limits and records, without pulling it."""
    import json

    from trtbake.bake.names import find_record
    from trtbake.image import inspection

    records = find_record(context.obj, image, gpu)
    if as_json:
        print(json.dumps({"images": [inspection.inspection(record) for record in records]}, indent=2))
    else:
        print_table([row for record in records for row in (("", ""), *inspection.rows(record))][1:])


@app.command()
def mirror(
    source: Annotated[str, Argument(metavar="SRC", help="Any image in a registry, or oci:DIR:TAG.")],
    target: Annotated[str, Argument(metavar="DST", help="Where it goes. Without a tag, it keeps that of SRC.")],
    max_layer_size: Annotated[
        str | None, Option(metavar="SIZE", help="The largest layer that DST takes, such as 10GB.")
    ] = None,
    parallel: Parallel = USUAL_PARALLEL,
) -> None:
    """Copy an image with its signatures and records, keeping the digest."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from trtbake.oci import mirror as copying
    from trtbake.oci.location import Location

    try:
        limit = TypeAdapter(ByteSize).validate_python(max_layer_size) if max_layer_size else None
    except ValidationError:
        raise Refused(f"`{max_layer_size}` is not a size", "Write it like 10GB or 2GiB.") from None
    ends = Location.parse(source), Location.parse(target, write=True)
    print(copying.mirror(*ends, max_layer_size=limit, parallel=parallel))
