"""Carry out one `verify` command."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trtbake.cli.project import pinners
from trtbake.errors import Refused
from trtbake.executors.names import ExecutorName
from trtbake.image.build import Build
from trtbake.image.docker import Docker
from trtbake.plan.resolve import accepted_plans
from trtbake.progress import say
from trtbake.records import attachments
from trtbake.records.lookup import find_if_built, find_image, is_name, optional_docker
from trtbake.records.record import ImageRecord, stored_record
from trtbake.registry.location import Location
from trtbake.serve.prepare import plan_for_this_host
from trtbake.verify import prepare
from trtbake.verify.names import CheckName
from trtbake.verify.report import Report
from trtbake.verify.verifier import verify


@dataclass(frozen=True)
class Request:
    file: Path
    gpu: str | None
    executor: ExecutorName
    locked: bool
    attach: bool
    only: Collection[CheckName]
    ready_seconds: int

    def verify(self, name_or_image: str) -> Report:
        return self._name(name_or_image) if is_name(self.file, name_or_image) else self._image(name_or_image)

    def _image(self, image: str) -> Report:
        if not self.attach:
            return self._record(find_image(image))
        if "/" not in image and not image.startswith("oci:"):
            raise Refused(f"{image} is a local image, which can't hold a report", "Name it in its registry.")
        location = Location.parse(image, write=True)
        record = stored_record(location)
        # Now, and not after the pull and the checks.
        location.store.check_writable()
        subject = Location(location.store, digest=record.digest).manifest().descriptor
        report = self._record(record)
        attachments.attach(location.store, subject, attachments.Kind.REPORT, report.as_json())
        say(f"The report is attached to {location.store.address(subject.digest)}")
        return report

    def _record(self, record: ImageRecord) -> Report:
        with prepare.subject_of_image(record, Docker.connect()) as subject:
            return verify(subject, record.reference, only=self.only, ready_seconds=self.ready_seconds)

    def _name(self, name: str) -> Report:
        """The entry's image if it exists, and otherwise its files, which are built if need be."""
        (pinner,) = pinners(self.file, [name], write=True, locked=self.locked)
        plan = plan_for_this_host(accepted_plans(pinner, self.gpu))
        is_local = self.executor == ExecutorName.LOCAL
        build = Build(plan, pinner, self.executor, None if is_local else Docker.connect())
        if self.attach:
            return self._image(Build(plan, pinner, self.executor, optional_docker(), packed=True).reference)
        has_registry = bool(pinner.recipe.registry)
        if build.docker and (record := find_if_built(build.reference, build.docker, has_registry=has_registry)):
            return self._record(record)
        variables = prepare.claim_gpus(build, "Verify on a host that has them.")
        with prepare.subject_of_build(build, build.packer() if build.docker else None, variables) as subject:
            image = build.reference if build.docker else name
            return verify(subject, image, only=self.only, ready_seconds=self.ready_seconds)
