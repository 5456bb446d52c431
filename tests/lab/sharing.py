"""What the workers of one run have in common: each thing is made by the first that asks, and ends with the run."""

import fcntl
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock


@contextmanager
def _locked(path, mode):
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield


@dataclass(frozen=True)
class Run:
    folder: Path

    def once(self, name, make):
        """What `make` returned, in whichever worker called it."""
        note = self.folder / f"{name}.pickle"
        with FileLock(self.folder / f"{name}.lock"):
            if not note.exists():
                note.write_bytes(pickle.dumps(make()))
        return pickle.loads(note.read_bytes())

    def keep(self, name, manager):
        """What `with manager()` gives. A process of its own holds it open, as the first worker may finish first."""

        def start():
            with (self.folder / f"{name}.log").open("w") as log:
                keeper = subprocess.Popen(
                    [sys.executable, "-m", __name__, self.folder],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    # Ctrl-C must not cut its cleaning up short.
                    start_new_session=True,
                )
            with keeper.stdin:
                pickle.dump(manager, keeper.stdin)
            with keeper.stdout:
                return pickle.load(keeper.stdout)

        outcome, value = self.once(name, start)
        if outcome == "skipped":
            pytest.skip(value)
        if outcome == "failed":
            pytest.fail(value, pytrace=False)
        return value


@contextmanager
def shared_run():
    """The keepers wait for this process's lock, which the kernel releases even after SIGKILL."""
    with tempfile.TemporaryDirectory(prefix="trtbake-tests-") as name:
        folder = Path(name)
        try:
            with _locked(folder / "running", fcntl.LOCK_EX):
                yield Run(folder)
        finally:
            with _locked(folder / "keepers", fcntl.LOCK_EX):
                sys.stderr.writelines(log.read_text() for log in folder.glob("*.log"))


def _keep(folder):
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with _locked(folder / "keepers", fcntl.LOCK_SH), ExitStack() as stack:
        try:
            outcome = "kept", stack.enter_context(pickle.load(sys.stdin.buffer)())
        except pytest.skip.Exception as reason:
            outcome = "skipped", str(reason)
        except (Exception, pytest.fail.Exception):
            outcome = "failed", traceback.format_exc()
        with answer:
            pickle.dump(outcome, answer)
        stack.enter_context(_locked(folder / "running", fcntl.LOCK_SH))


if __name__ == "__main__":
    _keep(Path(sys.argv[1]))
