"""The few numbers that the supervisor and all gateway workers share, in a mapped file. Each has one writer."""

import mmap
from enum import IntEnum
from pathlib import Path

NUMBER_BYTES = 8


class Phase(IntEnum):
    LOADING = 0
    SERVING = 1
    STOPPING = 2


class Figure(IntEnum):
    """What each worker tells, by its place among that worker's numbers."""

    HAS_SEEN_MODEL = 0
    LOAD = 1
    # Triton's responses since the start, other than errors.
    RESPONSES = 2
    # Generations without a first response.
    WAITING = 3
    # Those of all its generations, prompts included.
    TOKENS = 4
    # How long the engine may be silent over its generations. 0 if it waits for none.
    PATIENCE_SECONDS = 5


class SharedState:
    """The phase comes first, and then each worker's figures."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @classmethod
    def create(cls, path: Path, workers: int) -> "SharedState":
        path.write_bytes(bytes(NUMBER_BYTES * (1 + len(Figure) * workers)))
        return cls(path)

    @property
    def phase(self) -> int:
        return self._numbers[0]

    def enter(self, phase: Phase) -> None:
        self._numbers[0] = phase

    @property
    def workers(self) -> int:
        return len(self.of_workers(Figure.LOAD))

    def of_workers(self, figure: Figure) -> memoryview:
        """One number for each worker. Writing to it changes the file."""
        return self._numbers[1 + figure :: len(Figure)]

    def mark_loaded(self, worker: int) -> None:
        self.of_workers(Figure.HAS_SEEN_MODEL)[worker] = 1

    @property
    def all_loaded(self) -> bool:
        return all(self.of_workers(Figure.HAS_SEEN_MODEL))

    def add_load(self, worker: int, change: int) -> None:
        self.of_workers(Figure.LOAD)[worker] += change

    @property
    def load(self) -> int:
        """Generations that are running or queued."""
        return sum(self.of_workers(Figure.LOAD))
