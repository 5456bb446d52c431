"""Standard output, which is often sent to a file: `deploy ... >compose.yaml`."""

import errno
import io
import sys
from pathlib import Path
from typing import Any

from trtbake.errors import TrtbakeError


class _File(io.FileIO):
    full = False

    def write(self, content: Any, /) -> int:
        try:
            # Python tries what is left once more as it exits, and would add a traceback of its own.
            return len(content) if self.full else super().write(content)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.full = True
            raise TrtbakeError(
                f"the output is incomplete, as the disk that holds {Path('/dev/stdout').resolve()} is full",
                "Free some space there, and run this again.",
            ) from error


def name_a_full_disk() -> None:
    """Each line is written at once, so that a failure comes while it can still be reported."""
    if (plain := sys.__stdout__) and plain is sys.stdout:
        file = io.BufferedWriter(_File(plain.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(file, plain.encoding, plain.errors, line_buffering=True)
