"""Why the server ended: an exit code, a reason and a fix."""

from contextlib import suppress
from enum import IntEnum
from pathlib import Path

TERMINATION_LOG = Path("/dev/termination-log")
# Kubernetes keeps no more than this.
TERMINATION_LOG_BYTES = 4096


class Exit(IntEnum):
    BAD_SETTING = 2
    NO_GPU = 10
    GPU_COUNT = 11
    CAPABILITY = 12
    SM_COUNT = 13
    DRIVER = 14
    GPU_MEMORY = 15
    TENSORRT = 16
    SHARED_MEMORY = 17
    PORT = 20
    FILES = 21
    LOAD_FAILED = 22
    LOAD_TIMEOUT = 23
    PROCESS_DIED = 24


class Failure(Exception):
    def __init__(self, code: Exit, reason: str, fix: str) -> None:
        super().__init__("\n  ".join([*reason.splitlines(), *fix.splitlines()]))
        self.code, self.reason, self.fix = code, reason, fix

    def write_termination_log(self, path: Path = TERMINATION_LOG) -> None:
        """The file exists only under Kubernetes, which shows it in `kubectl describe pod`."""
        with suppress(OSError), path.open("r+b") as file:
            file.write(f"error: {self}\n".encode(errors="replace")[:TERMINATION_LOG_BYTES])
            file.truncate()
