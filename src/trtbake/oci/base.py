"""A base image: pinned by digest where a registry has it, and by its local id where none does."""

from dataclasses import dataclass

from trtbake.oci.docker import Docker


@dataclass(frozen=True)
class Base:
    name: str
    # What to hand to Docker.
    reference: str
    identity: str

    def pull_if_missing(self, docker: Docker) -> None:
        docker.pull_if_missing(
            self.reference, "Check the network and `docker login`, or name a mirror as `base_image`."
        )
