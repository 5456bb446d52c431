"""What the user asks of a build in a cluster."""

from dataclasses import dataclass
from pathlib import Path

from trtbake.deploy.choices import check_references
from trtbake.errors import Refused


@dataclass(frozen=True)
class Volume:
    """A PersistentVolumeClaim that holds what `folder` holds here."""

    claim: str
    folder: Path


@dataclass(frozen=True, kw_only=True)
class ClusterChoices:
    """Each field is the command's option of the same name."""

    print_jobs: bool = False
    kube_context: str | None = None
    namespace: str | None = None
    registry_secret: str | None = None
    env_secret: str | None = None
    volume: str | None = None
    node_label: tuple[str, ...] = ()
    any_node: bool = False
    patch: Path | None = None

    def check(self) -> None:
        named = {"--registry-secret": self.registry_secret, "--env-secret": self.env_secret}
        check_references(self.namespace, named | {"--volume": self.claimed.claim if self.claimed else None})

    @property
    def claimed(self) -> Volume | None:
        if self.volume is None:
            return None
        claim, _, folder = self.volume.partition(":")
        if not folder or not Path(folder).expanduser().is_dir():
            raise Refused(
                f"--volume: `{self.volume}` names no folder of this machine",
                "Write CLAIM:FOLDER, where the PersistentVolumeClaim holds a copy of what is in FOLDER.",
            )
        return Volume(claim, Path(folder).expanduser().absolute())
