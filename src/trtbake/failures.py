"""The one place where a failure becomes a message and an exit code."""

import errno
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from trtbake.errors import TrtbakeError, disk_full

TRACEBACK_VARIABLE = "TRTBAKE_TRACEBACK"


def explained(error: Exception) -> TrtbakeError:
    if isinstance(error, TrtbakeError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(error.filename or "while writing")
    if isinstance(error, OSError) and error.filename:
        return TrtbakeError(f"{error.filename}: {error.strerror}", "Check the path and its permissions.")
    return TrtbakeError(
        f"unexpected {type(error).__name__}: {error}", "Run again with --traceback, and please report it."
    )


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def run_reporting_failures(action: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # A build under nohup must outlive its terminal.
            signal.signal(number, _interrupt)
    try:
        action()
    except Exception as error:
        if os.environ.get(TRACEBACK_VARIABLE):
            traceback.print_exc()
        failure = explained(error)
        print(failure, file=sys.stderr)
        sys.exit(failure.exit_code)
    except (KeyboardInterrupt, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code != 130:
            raise
        print("Interrupted. Finished steps are kept.", file=sys.stderr, flush=True)
        # An ordinary exit would wait for download threads.
        os._exit(130)
