"""`verify --attach`: verify a pushed image, and add the report to its records."""

from trtbake.bake.names import is_name, name_image
from trtbake.errors import Refused
from trtbake.image import attachments
from trtbake.image.record import stored_record
from trtbake.oci.docker import Docker
from trtbake.oci.location import Location
from trtbake.progress import say
from trtbake.serve.subject import SubjectFinder, subject_of_image
from trtbake.serve.verify.report import Report
from trtbake.serve.verify.verifier import verify


def verify_and_attach(finder: SubjectFinder, image: str, ready_seconds: int) -> Report:
    if is_name(finder.file, image):
        image = name_image(*finder.plan(image), finder.executor, Docker.connect()).reference
    if "/" not in image and not image.startswith("oci:"):
        raise Refused(f"{image} is a local image, which can't hold a report", "Name it in its registry.")
    location = Location.parse(image, write=True)
    record = stored_record(location)
    # Now, and not after the pull and the checks.
    location.store.check_writable()
    verified = Location(location.store, digest=record.digest).manifest().descriptor
    with subject_of_image(record, Docker.connect()) as subject:
        report = verify(subject, ready_seconds=ready_seconds)
    attachments.attach(location.store, verified, attachments.Kind.REPORT, report.as_json())
    say(f"The report is attached to {location.store.address(verified.digest)}")
    return report
