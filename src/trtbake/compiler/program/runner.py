"""Run one tool with a writable home, for no longer than the trtbake that asked for it lives."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from trtbake_server.scratch import child_environment, make_scratch


def run(command: list[str]) -> int:
    """The tool's exit status, with a signal reported as a shell does: 137 for SIGKILL."""
    with Path("running.lock").open("w") as lock:
        # A tool of a killed build may still be on its way out of this folder.
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Not in the work folder, whose path can be too long for the sockets that tools make in TMPDIR.
        home = make_scratch()
        environment = child_environment(home) | {"HF_DATASETS_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
        try:
            tool = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
        except FileNotFoundError:
            print(f"{command[0]}: not found", file=sys.stderr)
            status = 127
        else:
            threading.Thread(target=_kill_when_stdin_closes, args=(tool.pid,), daemon=True).start()
            status = tool.wait()
        shutil.rmtree(home, ignore_errors=True)
        return 128 - status if status < 0 else status


def _kill_when_stdin_closes(group: int) -> None:
    """trtbake holds the other end open. That reaches into a container, and it works after SIGKILL."""
    while os.read(0, 1):
        pass
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
