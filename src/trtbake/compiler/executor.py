"""What a workspace needs of an executor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from trtbake.errors import TrtbakeError

# Raise it when the same inputs would give a different engine entry. Older entries then go unused.
COMPILE_FORMAT = 1
# Where the compiler sees things. The local executor maps these to its own folders.
MODEL_DIR = "/model"
WORK_DIR = "/work"
LIBRARIES_DIR = "/libraries"
PROGRAM_DIR = "/trtbake"
ENTRY_DIR = f"{WORK_DIR}/entry"
# The limit of /dev/shm, through which the eight ranks of a warm-up may talk.
SHARED_MEMORY = "4g"


@dataclass(frozen=True)
class Step:
    """One command of the compilation. `output` is the folder that it fills."""

    name: str
    command: tuple[str, ...]
    output: str
    writes_weights: bool = True


@dataclass(frozen=True)
class Invocation:
    """One run of the compile program, and the files that it may see."""

    command: Sequence[str]
    work: Path
    model: Mapping[str, Path] = field(default_factory=dict)
    libraries: Path | None = None
    gpu: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)


class Executor(Protocol):
    # What messages call the place where commands run.
    name: str
    # The base's digest, under which answers about it are remembered. None where it may change.
    identity: str | None
    # What to do if a command that needs a GPU sees none.
    no_gpu_fix: str

    def translate(self, word: str) -> str:
        """An argument with the plan's paths replaced by those that a command sees."""

    def launch(self, invocation: Invocation) -> tuple[list[str], dict[str, str]]:
        """The command line and environment that start it, from its work folder."""

    def explain(self, output: str) -> TrtbakeError | None:
        """The error for a failure that is the executor's, not the tool's."""
