"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

from trtbake.bake.options import ExecutorName

Names = Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Entries of the catalogue. Default: all.")]
Gpu = Annotated[
    str | None, Option("--gpu", metavar="GPU", help="Pick one of an entry's GPUs, or say what `auto` means.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Executor = Annotated[ExecutorName, Option(help="Where the engine is compiled.")]
Locked = Annotated[bool, Option("--locked", help="Refuse a missing or stale lock instead of updating it.")]
NameOrImage = Annotated[
    str, Argument(metavar="NAME|IMAGE", help="An entry of the catalogue, an image, or oci:DIR:TAG.")
]
