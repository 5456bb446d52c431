"""The commands that work on an entry's pushed images."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from trtbake.cli import options
from trtbake.errors import Refused, program
from trtbake.progress import print_table, say, warn

if TYPE_CHECKING:
    from trtbake.image.history import History

app = Typer(rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="NAME", help="An entry of the catalogue, or its repository in a registry.")]


@app.command()
def history(context: Context, name: Name, as_json: options.Json = False) -> None:
    """List an entry's pushed images, the newest first."""
    found = _read(context.obj, name)
    for reason in found.withheld.values():
        warn(f"{reason}, so that tag is left out")
    if as_json:
        print(json.dumps({"images": [image.as_json() for image in found.images]}, indent=2))
        return
    if not found.images:
        say(f"{found.repository} has no image yet.")
        return
    rows = [("TAG", "BUILT (UTC)", "ENGINE", "VERIFY", "TAGS")]
    for image in found.images:
        built, engine = (image.built or "unknown")[:16].replace("T", " "), image.record.manifest.engine_key[:12]
        verdict = (image.verdict or "no report") + ", rolled back" * image.is_rolled_back
        rows.append((image.tag, built, engine, verdict, ", ".join(image.tags)))
    print_table(rows)


@app.command()
def diff(
    context: Context,
    first: options.NameOrImage,
    second: Annotated[
        str | None, Argument(metavar="[NAME|IMAGE]", help="The newer side. Default: NAME against its pushed image.")
    ] = None,
    as_json: options.Json = False,
    gpu: options.Gpu = None,
) -> None:
    """Show what differs between images or entries, and whether that needs a compile."""
    from trtbake.ship.comparing import comparisons

    found = comparisons(context.obj, first, second, gpu)
    if as_json:
        print(json.dumps({"diffs": [comparison.as_json() for comparison in found]}, indent=2))
    else:
        print(*(comparison.as_markdown() for comparison in found), sep="\n\n")


@app.command()
def rollback(
    context: Context,
    name: Name,
    to: Annotated[str | None, Option(metavar="TAG", help="A tag or digest. Default: the image before.")] = None,
    gpu: Annotated[str | None, Option("--gpu", metavar="GPU", help="Only this GPU's tags.")] = None,
) -> None:
    """Move the moving tags back to an earlier image, where later pushes leave them."""
    from trtbake.recipe import gpus, spellings
    from trtbake.ship.rollback import carry_out, planned

    found = _read(context.obj, name, write=True)
    chosen = [gpus.exact_name(spellings.of_option("--gpu", spellings.gpu_name, gpu), {})] if gpu else found.gpus
    for one in planned(found, name, chosen, to):
        carry_out(found, one)
        print(found.repository.address(one.target.tag), flush=True)
    say(f"Running servers keep their image. `{program()} deploy IMAGE` prints the files for this one.")


@app.command()
def prune(
    context: Context,
    name: Name,
    keep: Annotated[int, Option(min=1, metavar="N", help="How many sound images to keep for each GPU.")],
    yes: Annotated[bool, Option("--yes", help="Delete them. Without it they are only listed.")] = False,
) -> None:
    """List, and with --yes delete, old images and their records in the registry."""
    from trtbake.ship.prune import delete, reasons_to_keep

    found = _read(context.obj, name)
    reasons = reasons_to_keep(found, keep)
    for tag, reason in reasons.items():
        if reason:
            say(f"Keeping {tag}: {reason}")
    doomed = [image for image in reversed(found.images) if not reasons[image.tag]]
    for image in doomed:
        if yes:
            delete(found, image)
        print(f"{found.repository.address(image.tag)}@{image.digest}", flush=True)
    if yes or not doomed:
        say(f"{len(doomed)} deleted, {len(reasons) - len(doomed)} kept")
    else:
        say("Nothing was deleted. --yes deletes what is listed, even if a deployment still names its digest.")


def _read(file: Path, name: str, *, write: bool = False) -> "History":
    from trtbake.bake.names import is_name
    from trtbake.image.history import listed_tags, read_history
    from trtbake.oci.reference import Reference
    from trtbake.oci.repository import Repository
    from trtbake.recipe import catalogue

    if is_name(file, name) or "/" not in name:
        (recipe,) = catalogue.load(file).select([name])
        recipe.require_registry()
        name = recipe.repository
    elif (reference := Reference.checked(name)).tag or reference.digest:
        raise Refused(f"{name} is one image", "Name its entry, or its repository without the tag.")
    repository = Repository(name, write=write)
    return read_history(repository, listed_tags(repository))
