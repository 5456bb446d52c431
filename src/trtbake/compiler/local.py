"""Compile on this process's own machine, such as a Triton container on a cluster."""

import os
from dataclasses import dataclass
from pathlib import Path

from trtbake import assets
from trtbake.compiler.executor import MODEL_DIR, PROGRAM_DIR, WORK_DIR, Invocation
from trtbake.errors import TrtbakeError
from trtbake.files import fresh_folder

# Relative paths keep the cache's location out of the tools' sight. They switch on words such as `vila`.
PLACES = {MODEL_DIR: "./model", WORK_DIR: ".", PROGRAM_DIR: "./program"}
SECRETS = ("HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN")


@dataclass
class LocalExecutor:
    python: str = "python3"
    name: str = "this machine"
    identity: str | None = None
    no_gpu_fix: str = "Check that `nvidia-smi` works here, and that this container was given a GPU."

    def translate(self, word: str) -> str:
        for place, here in PLACES.items():
            if word == place or word.startswith(f"{place}/"):
                return here + word.removeprefix(place)
        return self.python if word == "python3" else word

    def launch(self, invocation: Invocation) -> tuple[list[str], dict[str, str]]:
        packages = {package.name: package for package in (assets.PACKAGE, assets.SERVER_PACKAGE)}
        _link_all(invocation.work / "program", packages)
        _link_all(invocation.work / "model", dict(invocation.model))
        environment = {name: value for name, value in os.environ.items() if name not in SECRETS}
        if invocation.libraries:
            # Byte code written into the cached libraries would end up in the image.
            environment |= {"PYTHONPATH": str(invocation.libraries), "PYTHONDONTWRITEBYTECODE": "1"}
        return [self.translate(word) for word in invocation.command], {**environment, **invocation.environment}

    def explain(self, output: str) -> TrtbakeError | None:
        return None


def _link_all(folder: Path, targets: dict[str, Path]) -> None:
    fresh_folder(folder)
    for name, target in targets.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target.resolve())
