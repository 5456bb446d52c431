"""The one place where a failure becomes a message, a report and an exit code."""

import errno
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from trtbake.diagnostics.journal import SHOWN, journal
from trtbake.errors import Refused, TrtbakeError, disk_full, program
from trtbake.progress import say, warn

TRACEBACK_VARIABLE = "TRTBAKE_TRACEBACK"
# For a container whose files are gone when it ends, and whose output is all that is left.
PRINT_REPORT_VARIABLE = "TRTBAKE_PRINT_REPORT"


def explained(error: Exception) -> TrtbakeError:
    if isinstance(error, TrtbakeError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(error.filename or "while writing")
    if isinstance(error, OSError) and error.filename:
        return TrtbakeError(f"{error.filename}: {error.strerror}", "Check the path and its permissions.")
    return TrtbakeError(
        f"unexpected {type(error).__name__}: {error}", "Please report it. --traceback shows where it came from."
    )


def announced(error: Exception) -> TrtbakeError:
    """Show a failure, and put it on record under the entry that is being worked on."""
    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(error)
    say(failure := explained(error))
    # A refusal that came before any tool ran says all that there is to know.
    if not isinstance(failure, Refused) or journal.entry in journal.tried:
        record_failure(str(failure), error)
    return failure


def record_failure(message: str, error: BaseException | None = None) -> None:
    journal.needs_report = True
    with suppress(Exception):
        from trtbake.diagnostics.report import FAILURE

        journal.keep(FAILURE, message, shown=True)
        if error:
            journal.keep("traceback", "".join(traceback.format_exception(error)))


def offer_report() -> None:
    """Write one report about the failures that were announced, if any. Its own failure is only a warning."""
    if not journal.needs_report:
        return
    journal.needs_report = False
    try:
        from trtbake.diagnostics import report

        report.record_run()
        if os.environ.get(PRINT_REPORT_VARIABLE):
            say(report.report_text(path for path in report.files_of(journal.folder) if path.suffix != SHOWN))
        else:
            say(f"To report this, attach {report.write_report(journal.folder)}")
    except Exception as error:
        warn(f"no report could be written: {error}")


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _run(action: Callable[[], object]) -> None:
    try:
        action()
    except Exception as error:
        failure = announced(error)
        buried = journal.needs_report and os.environ.get(PRINT_REPORT_VARIABLE)
        offer_report()
        if buried:
            say(failure)  # BuildKit and Kubernetes quote only the last lines.
        sys.exit(failure.exit_code)


def run_reporting_failures(action: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # A build under nohup must outlive its terminal.
            signal.signal(number, _interrupt)
    try:
        _run(action)
    except (KeyboardInterrupt, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code != 130:
            raise
        hint = ""
        # A tool that hangs ends this way. Its report is left to be asked for, so that Ctrl-C stays quick.
        if journal.entry in journal.tried:
            record_failure("Interrupted.", error)
            with suppress(Exception):
                from trtbake.diagnostics.report import record_run

                record_run()
                hint = f" If it hung, `{program()} report` gathers its logs."
        with suppress(OSError):  # After a hangup the terminal is gone.
            say(f"Interrupted. Finished steps are kept.{hint}")
        # An ordinary exit would wait for download threads.
        os._exit(130)
