"""Copy an image and all that is attached to it, keeping every digest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trtbake.errors import Refused
from trtbake.files import size_text
from trtbake.oci import formats, neighbours, transfer
from trtbake.oci.folder import Folder
from trtbake.oci.formats import Descriptor, OciManifest
from trtbake.oci.limits import layer_limit
from trtbake.oci.location import Location
from trtbake.oci.options import USUAL_PARALLEL
from trtbake.oci.repository import Repository
from trtbake.oci.store import COSIGN_SUFFIXES, Store, Withheld, referrers_tag
from trtbake.oci.tags import refuse_overwriting, set_tag
from trtbake.progress import warn


@dataclass
class ManifestTree:
    """A manifest and those that belong with it, each after all that it names."""

    source: Store
    documents: dict[str, OciManifest] = field(default_factory=dict)
    tagged: dict[str, OciManifest] = field(default_factory=dict)

    def gather(self, document: OciManifest) -> None:
        if document.digest in self.documents:
            return
        for child in document.children:
            self.gather(Location(self.source, digest=child.digest).manifest())
        self.documents[document.digest] = document
        for referrer in self.source.referrers(document.digest):
            # The list can outlive an attachment that the registry has cleaned away.
            if found := self.source.optional(referrer.digest):
                self.gather(found)
        for tag in (referrers_tag(document.digest) + suffix for suffix in COSIGN_SUFFIXES):
            if found := self.source.optional(tag):
                self.tagged[tag] = found

    @property
    def blobs(self) -> Iterator[Descriptor]:
        for document in (*self.documents.values(), *self.tagged.values()):
            # A layer with `urls` is fetched from there, and no registry holds it.
            elsewhere = {layer["digest"] for layer in document.data.get("layers") or () if layer.get("urls")}
            yield from (blob for blob in document.blobs if blob.digest not in elsewhere)


def mirror(
    source: Location, target: Location, *, max_layer_size: int | None = None, parallel: int = USUAL_PARALLEL
) -> str:
    """The copy's reference, with its digest. The tag is written last."""
    document, store = source.manifest(), target.store
    tag = target.tag or (None if source.digest and not source.tag else source.tag or "latest")
    if target.digest not in (None, document.digest):
        raise Refused(f"{source} has the digest {document.digest}, which a copy keeps", "Give the copy a tag instead.")
    if isinstance(store, Folder) and not tag:
        raise Refused("an image in a folder needs a tag", f"Write {store}:TAG.")
    if tag:
        refuse_overwriting(store, tag, document.digest)
    if not _same(source.store, store):
        copy(source.store, document, store, max_layer_size=max_layer_size, parallel=parallel)
    if tag:
        set_tag(store, document, tag)
    return f"{store.address(tag) if tag else store}@{document.digest}"


def _same(one: Store, other: Store) -> bool:
    if isinstance(one, Repository) and isinstance(other, Repository):
        return (one.host, one.path) == (other.host, other.path)
    return isinstance(one, Folder) and isinstance(other, Folder) and one.path.resolve() == other.path.resolve()


def copy(source: Store, document: OciManifest, target: Store, *, max_layer_size: int | None, parallel: int) -> None:
    tree = ManifestTree(source)
    tree.gather(document)
    blobs = transfer.stored_blobs(source, tree.blobs)
    target.check_writable()
    if isinstance(target, Repository):
        target.add_neighbours([source.name] if isinstance(source, Repository) else [])
        target.add_neighbours(neighbours.recent(target))
    if isinstance(target, Repository) or max_layer_size:
        _check_limit([blob.descriptor for blob in blobs], target, max_layer_size)
    if isinstance(target, Folder):
        target.check_room(sum(blob.exact_size for blob in blobs if not target.has_blob(blob.descriptor)))
    transfer.send(blobs, target, parallel)
    target.put_manifests(list(tree.documents.values()))
    for tag, signatures in tree.tagged.items():
        try:
            set_tag(target, _merged(signatures, target, tag), tag)
        except Withheld as withheld:
            warn(f"{withheld.reason}, so those signatures are left as they are")
    if isinstance(target, Repository):
        neighbours.remember(target)


def _check_limit(blobs: list[Descriptor], target: Store, chosen: int | None) -> None:
    limit = layer_limit(target.host if isinstance(target, Repository) else None, chosen)
    for blob in sorted(blobs, key=lambda blob: -blob.size):
        if blob.size > limit.size and not target.has_blob(blob) and not target.borrow_blob(blob):
            raise Refused(
                f"the layer {blob.digest} has {size_text(blob.size)}, and {target} takes {size_text(limit.size)} "
                f"({'--max-layer-size' if chosen else limit.origin}); a mirror keeps digests, so it can't split",
                "Set `max_layer_size` and run `build --push --engine-from IMAGE`, which compiles nothing. "
                "If the registry takes more, say so with --max-layer-size.",
            )


def _merged(incoming: OciManifest, target: Store, tag: str) -> OciManifest:
    """Each layer is one signature, and those that were made at the destination must stay."""
    present = target.find(tag)
    layers = incoming.data.get("layers") or []
    if not present or not (own := [layer for layer in present.data.get("layers") or () if layer not in layers]):
        return incoming
    return signature_list(target, [*layers, *own])


def signature_list(target: Store, layers: list[dict[str, Any]]) -> OciManifest:
    """As cosign keeps it under a tag. Only its configuration is stored."""
    config = formats.encode({"rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}})
    return OciManifest.of(formats.MANIFEST, config=target.write(formats.CONFIG, config).as_json(), layers=layers)
