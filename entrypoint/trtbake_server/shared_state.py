"""The few numbers that the supervisor and all gateway workers share, in a mapped file. Each has one writer."""

import mmap
from enum import IntEnum
from pathlib import Path

NUMBER_BYTES = 8


class Phase(IntEnum):
    LOADING = 0
    SERVING = 1
    STOPPING = 2


class SharedState:
    """The phase comes first. Then each worker has two numbers: whether it has seen the model, and its load."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @classmethod
    def create(cls, path: Path, workers: int) -> "SharedState":
        path.write_bytes(bytes(NUMBER_BYTES * (1 + 2 * workers)))
        return cls(path)

    @property
    def phase(self) -> int:
        return self._numbers[0]

    def enter(self, phase: Phase) -> None:
        self._numbers[0] = phase

    def mark_loaded(self, worker: int) -> None:
        self._numbers[1 + 2 * worker] = 1

    @property
    def all_loaded(self) -> bool:
        return all(self._numbers[1::2])

    def add_load(self, worker: int, change: int) -> None:
        self._numbers[2 + 2 * worker] += change

    @property
    def load(self) -> int:
        """Generations that are running or queued."""
        return sum(self._numbers[2::2])
