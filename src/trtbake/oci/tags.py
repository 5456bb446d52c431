"""Write tags, and never put other content under an immutable one."""

import re
from contextlib import suppress

from trtbake.errors import Refused, TrtbakeError
from trtbake.oci.formats import VERSION_ANNOTATION, OciManifest
from trtbake.oci.refusals import Refusal, printable
from trtbake.oci.store import RECORDS_TAG, Store, Withheld
from trtbake.progress import say, warn

IMMUTABLE_TAG = re.compile(r"\d\d\.\d\d-.+-[0-9a-f]{12}")


class Unmovable(TrtbakeError):
    """The registry keeps a tag where it is."""


def refuse_overwriting(store: Store, tag: str, digest: str | None) -> None:
    with suppress(Withheld):
        if IMMUTABLE_TAG.fullmatch(tag) and (present := store.find(tag)) and present.digest != digest:
            raise Refused(
                f"{store.address(tag)} is an immutable tag, and already names {present.digest}",
                "Choose another tag. To replace that image, delete it with the registry's own tools first.",
            )


def set_tag(store: Store, document: OciManifest, tag: str) -> bool:
    """False for an immutable tag whose image the registry does not show, and which may so be this one or another."""
    try:
        if (present := store.find(tag)) and present.digest == document.digest:
            return True
        old = _name_of(present) if present else None
    except Withheld as withheld:
        if IMMUTABLE_TAG.fullmatch(tag):
            warn(f"{withheld.reason}, so that immutable tag is left as it is")
            return False
        old = "an image that can't be read"
    refuse_overwriting(store, tag, document.digest)
    try:
        store.put_manifest(document, tag)
    except Refusal as refusal:
        # ECR's code. Other registries with immutable tags each have a status and words of their own.
        if refusal.status == 401 or not (old or "TAG_INVALID" in refusal.reason):
            raise
        fix = f"Choose another tag, or let `{tag}` be overwritten in the registry's settings."
        raise Unmovable(refusal.reason, fix) from refusal
    if not IMMUTABLE_TAG.fullmatch(tag) and not RECORDS_TAG.fullmatch(tag):
        say_moved(store.address(tag), old, _name_of(document))
    return True


def _name_of(document: OciManifest) -> str:
    """An image's immutable tag, where its manifest has that."""
    stated = str((document.data.get("annotations") or {}).get(VERSION_ANNOTATION))
    return printable(stated) if IMMUTABLE_TAG.fullmatch(stated) else document.digest


def say_moved(name: str, old: str | None, new: str) -> None:
    say(f"{name}: {old or 'nothing'} -> {new}")
