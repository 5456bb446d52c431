"""Verify a build and send it. Tags are written last, so a tag always names a whole image with its records."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from trtbake.bake.assembly import packer_for, require_few_enough_layers
from trtbake.bake.build import Build
from trtbake.bake.compilation import or_compile
from trtbake.bake.pushed_layers import pushed_layers
from trtbake.errors import Refused, TrtbakeError, program
from trtbake.files import size_text
from trtbake.image import description
from trtbake.image.attachments import FAILED, PASSED, Kind, attach_all, attached, newest, now
from trtbake.image.moves import record_move, rolled_back_to
from trtbake.image.pack.packer import Packer
from trtbake.oci import mirror, neighbours, transfer
from trtbake.oci.folder import Folder
from trtbake.oci.formats import OciManifest
from trtbake.oci.options import USUAL_PARALLEL, Compression
from trtbake.oci.repository import Repository
from trtbake.oci.store import Store, Withheld
from trtbake.oci.tags import Unmovable, refuse_overwriting, set_tag
from trtbake.plan.layers import estimate
from trtbake.progress import say, warn
from trtbake.serve.subject import require_gpus_to_verify, subject_of_build
from trtbake.serve.verify.report import Report
from trtbake.serve.verify.verifier import unverified, verify
from trtbake.ship import provenance
from trtbake.ship.sbom import sbom
from trtbake.ship.signing import Signer


@dataclass(frozen=True, kw_only=True)
class ShippingOptions:
    push: bool = False
    folder: Path | None = None
    tags: Sequence[str] = ()
    moving_tags: bool = True
    verify: bool = True
    compression: Compression = Compression.NONE
    parallel: int = USUAL_PARALLEL
    signer: Signer | None = None
    # Other repositories of the catalogue, which may hold the base's layers already.
    siblings: Sequence[str] = ()


@dataclass
class Shipment:
    build: Build
    shipping: ShippingOptions
    # The registry comes first, as a signature is made there and then copied.
    stores: list[Store] = field(init=False, default_factory=list)
    packer: Packer | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if self.shipping.push:
            self.stores.append(Repository(self.build.plan.target.recipe.repository, write=True))
        if self.shipping.folder:
            self.stores.append(Folder(self.shipping.folder))

    def run(self) -> list[str]:
        """The image's immutable reference in each destination."""
        tag = self.build.image.tag
        present = {}
        for store in self.stores:
            try:
                if document := store.find(tag):
                    present[store] = document
            except Withheld as withheld:
                warn(withheld.reason)
                if not (self._other_tags or self.shipping.signer or self.shipping.folder):
                    say(f"{store.address(tag)} is up to date")
                    return [store.address(tag)]
                say("The image is there, but tags and signatures need its manifest, so it is made again.")
        for store in self.stores:
            for extra in set(self.shipping.tags) - {tag}:
                refuse_overwriting(store, extra, present[store].digest if store in present else None)
            if store not in present:
                store.check_writable()
        for store, document in present.items():
            say(f"{store.address(tag)} is up to date")
            self._heed_report(store, document)
        source, document = next(iter(present.items())) if present else (self.stores[0], self._make(self.stores[0]))
        for store in self.stores:
            own = present.get(store, document)
            if store is not source and own.digest == document.digest:
                self._copy(source, document, store)
            if self.shipping.signer and isinstance(store, Repository):
                self.shipping.signer.sign(store, own.digest)
                source, document = store, own
            self._tag(store, own)
        return [store.address(tag) for store in self.stores]

    @property
    def _moving_tags(self) -> list[str]:
        return description.moving_tags(self.build.plan) if self.shipping.moving_tags else []

    @property
    def _other_tags(self) -> list[str]:
        return [tag for tag in dict.fromkeys((*self._moving_tags, *self.shipping.tags)) if tag != self.build.image.tag]

    def _heed_report(self, store: Store, document: OciManifest) -> None:
        if not self.shipping.verify:
            return
        verdict = (newest(attached(store, document.digest), Kind.REPORT) or {}).get("verdict")
        image = store.address(self.build.image.tag)
        if verdict == FAILED:
            raise TrtbakeError(
                f"{image} failed its last verification, so no tag was moved",
                f"`{program()} inspect {image}` shows why, and `{program()} verify {image} --attach` tries again.",
            )
        if verdict != PASSED:
            warn(f"it was never verified; run `{program()} verify {image} --attach`")

    def _make(self, store: Store) -> OciManifest:
        build, started = self.build, now()
        require_few_enough_layers(build.image)
        if self.shipping.verify:
            later = f"Add --no-verify, and run `{program()} verify IMAGE --attach` later on a host that has them."
            require_gpus_to_verify(build.compilation, later)
        # Verifying takes the engine's files, and for a folder the cache is nearer than a registry.
        needs_files = self.shipping.verify or isinstance(store, Folder)
        pushed = None if needs_files else pushed_layers(build, self.shipping.compression)
        source = pushed.source if pushed else build.compilation.source_image
        if isinstance(store, Repository):
            named = [source.reference] if source else []
            store.add_neighbours([build.bases.serving.name, *named, *neighbours.recent(store), *self.shipping.siblings])
            self._send_oversized_base_layers(store)
        with or_compile(build.compilation) if pushed else nullcontext():
            self.packer = packer = packer_for(build, self.shipping.compression, self.shipping.parallel, pushed)
        if not any((packer.bundle / "licenses").iterdir()):
            say("The model has no licence file, so the image has none.")
        if source:
            # Unlike a new engine, this one is likely to be there already.
            packer.hash_layers()
        report = self._verified(packer) if self.shipping.verify else unverified(build.image.reference)
        document = packer.send(store)
        libraries = pushed.listed_libraries if pushed else None
        records = {
            Kind.PROVENANCE: provenance.statement(build, packer.bundle, source, document.digest, started),
            Kind.SBOM: sbom(packer.bundle, build.plan.target.recipe.repository, document.digest, libraries),
            Kind.REPORT: report.as_json(),
        }
        attach_all(store, document.descriptor, records)
        if isinstance(store, Repository):
            neighbours.remember(store)
        return document

    def _send_oversized_base_layers(self, store: Repository) -> None:
        """They can't be split. Only the registry can say whether it takes them, and it should before compiling."""
        base, limit = self.build.bases.serving_image, estimate(self.build.plan).limit
        large = [layer for layer in base.layers if layer.size > limit.size]
        if lacking := [layer for layer in large if not store.has_blob(layer) and not store.borrow_blob(layer)]:
            warn(
                f"the base has a layer of {size_text(max(layer.size for layer in lacking))}, which is over "
                f"{size_text(limit.size)} ({limit.origin}) and can't be split, so it is sent first"
            )
            transfer.send(transfer.stored_blobs(base.store, lacking), store, self.shipping.parallel)

    def _verified(self, packer: Packer) -> Report:
        with subject_of_build(self.build, packer) as subject:
            report = verify(subject)
        if report.failures:
            raise report.error("No tag was moved. The engine is cached; --no-verify ships it as it is.")
        return report

    def _copy(self, source: Store, document: OciManifest, target: Store) -> None:
        if self.packer:
            # From the cache, which is nearer than the registry.
            self.packer.send(target)
        limit = estimate(self.build.plan).limit.size if isinstance(target, Repository) else None
        mirror.copy(source, document, target, max_layer_size=limit, parallel=self.shipping.parallel)

    def _tags_to_write(self, store: Store, document: OciManifest) -> list[str]:
        if not self._moving_tags or not (earlier := rolled_back_to(store, document.digest)):
            return self._other_tags
        name, tag = self.build.plan.target.recipe.name, self.build.image.tag
        warn(
            f"{store.address(tag)} was rolled back to {earlier}, so it does not get {' and '.join(self._moving_tags)}; "
            f"change the entry, or undo that with `{program()} rollback {name} --to {tag}`"
        )
        return [tag for tag in self._other_tags if tag in self.shipping.tags]

    def _tag(self, store: Store, document: OciManifest) -> None:
        image, is_named = store.address(self.build.image.tag), True
        try:
            is_named = set_tag(store, document, self.build.image.tag)
        except (Refused, Unmovable):
            if not (first := store.find(self.build.image.tag)):
                raise
            # Engines are not reproducible, so two builders of one recipe can make two digests.
            say(f"Another build has written {image} meanwhile. Its image stays.")
            document = first
        tags, unmoved = self._tags_to_write(store, document), {}
        gpu = self.build.plan.target.gpu.name
        before = None
        if gpu in tags and isinstance(store, Repository):
            with suppress(Withheld):
                before = store.find(gpu)
        for tag in tags:
            try:
                set_tag(store, document, tag)
            except Unmovable as error:
                unmoved[tag] = error
        if before and before.digest != document.digest and gpu not in unmoved:
            record_move(store, document, replaced=before.digest)
        say(f"{image if is_named else 'This build'} is {document.digest}")
        if unmoved:
            ways = ("add --no-moving-tags" if tag in self._moving_tags else f"drop --tag {tag}" for tag in unmoved)
            raise TrtbakeError(
                "\n".join(error.reason for error in unmoved.values()),
                f"The image is pushed, as {image}. If the registry's tags are immutable, "
                f"{' and '.join(dict.fromkeys(ways))}.",
            )
