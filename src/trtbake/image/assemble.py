"""Add a bundle to its base with Docker's builder, for an image in the local store."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from trtbake import progress
from trtbake.errors import TrtbakeError
from trtbake.image import dockerfile
from trtbake.oci.base import Base
from trtbake.oci.docker import Docker
from trtbake_server import manifest


def assemble(bundle: Path, base: Base, labels: Mapping[str, str], reference: str, docker: Docker) -> None:
    base.pull_if_missing(docker)
    if docker.has_buildx:
        # Another builder that the user has selected would not see a base that is only in the local store.
        builder = docker.query("context", "show")
        # The containerd store would gzip each layer, which is slow and saves little on weights.
        command = ["buildx", "build", f"--builder={builder}", "--output=type=image,compression=uncompressed"]
        variables = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    else:
        command, variables = [*docker.plain_build, "--force-rm"], {"DOCKER_BUILDKIT": "0"}
    with progress.step(f"Assembling {reference}"), tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "Dockerfile")
        adapters = [adapter.name for adapter in manifest.load(bundle).adapters]
        file.write_text(dockerfile.runtime_only(base.reference, labels, adapters))
        failure = TrtbakeError("Docker could not assemble the image", "Its reason is above. The engine is cached.")
        arguments = [*command, f"--file={file}", f"--tag={reference}", str(bundle)]
        docker.show(arguments, failure=failure, environment=variables)
