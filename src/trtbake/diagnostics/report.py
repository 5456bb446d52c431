"""One file about a failure, from the journal of its run and the facts of this host."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from trtbake import __version__, assets
from trtbake.diagnostics.commit import origin_text
from trtbake.diagnostics.journal import SHOWN, journal, logs_folder
from trtbake.diagnostics.secrets import REDACTED, SECRET_NAME, redactor
from trtbake.errors import program
from trtbake.files import cache_root, size_text, write_atomically

REPORT = "report.txt"
FAILURE = "failure"
FAILURE_FILES, JOURNAL_FILES = f"*-{FAILURE}{SHOWN}", "[0-9]*-*.*"
# GitHub takes an attachment of up to 25 MB. The long logs share this much of it.
MOST_BYTES, LONG_LOG = 20_000_000, 100_000
ANSWER_SECONDS = 20
VARIABLES = ("TRTBAKE_", "HF_", "CUDA_", "NVIDIA_", "NCCL_", "DOCKER_HOST", "CONTAINER_HOST", "PIP_", "LD_", "SSL_")


def record_run() -> None:
    """What is true of the whole run. It goes to the journal, as the report may be written by a later one."""
    entry, journal.entry = journal.entry, ""
    variables = [
        f"{name}={REDACTED if SECRET_NAME.search(name) and value else value}"
        for name, value in sorted(os.environ.items())
        if name.startswith(VARIABLES) or name.upper().endswith("_PROXY")
    ]
    lines = [f"trtbake {__version__} ({origin_text()})", f"$ {program()} {shlex.join(sys.argv[1:])}", *variables]
    journal.keep("run", "\n".join(lines))
    if journal.messages:
        journal.keep("messages", "\n".join(journal.messages), shown=True)
    journal.entry = entry


def last_report() -> Path:
    """That of the last failure, or one with only the host's facts if none is on record."""
    failures = sorted(logs_folder().rglob(FAILURE_FILES), key=lambda path: path.stat().st_mtime_ns)
    if not failures:
        journal.keep("note", "No failure is on record.")
        record_run()
        return write_report(journal.folder)
    run = logs_folder() / failures[-1].relative_to(logs_folder()).parts[0]
    # One that was written at once shows the GPUs as the failure found them.
    return run / REPORT if (run / REPORT).exists() else write_report(run)


def write_report(run: Path, files: Sequence[Path] = ()) -> Path:
    write_atomically(run / REPORT, report_text(files or files_of(run)))
    return run / REPORT


def files_of(run: Path) -> list[Path]:
    """The failures first, then the run's own files, then those of the entries that failed."""
    failures = sorted(run.rglob(FAILURE_FILES))
    folders = dict.fromkeys([run, *(failure.parent for failure in failures)])
    return list(
        dict.fromkeys([*failures, *(path for folder in folders for path in sorted(folder.glob(JOURNAL_FILES)))])
    )


def report_text(files: Iterable[Path]) -> str:
    sizes = {path: path.stat().st_size for path in files if path.is_file()}
    share = MOST_BYTES // max(1, sum(size > LONG_LOG for size in sizes.values()))
    sections = [(str(path.relative_to(logs_folder())), _at_most(share, path)) for path in sizes]
    return redactor()("".join(f"===== {title} =====\n{text.rstrip()}\n\n" for title, text in [*sections, *_host()]))


def _at_most(count: int, path: Path) -> str:
    with path.open("rb") as file:
        if (excess := path.stat().st_size - count) <= 0:
            return file.read().decode(errors="replace")
        start = file.read(count // 2)
        file.seek(excess, os.SEEK_CUR)
        return (start + os.fsencode(f"\n[{size_text(excess)} more are in {path}]\n") + file.read()).decode(
            errors="replace"
        )


def _host() -> Iterator[tuple[str, str]]:
    lines = [f"{platform.platform()}, {os.cpu_count()} processors, Python {platform.python_version()}"]
    with suppress(OSError):
        lines.append(f"{cache_root()} has {size_text(shutil.disk_usage(cache_root()).free)} free")
        lines += Path("/proc/meminfo").read_text().splitlines()[:3]
        lines.append(platform.freedesktop_os_release()["PRETTY_NAME"])
    yield "host", "\n".join(lines)
    # In processes of their own, since a driver or a daemon that has just failed may hang or crash its caller.
    commands = {
        "driver and GPUs": [sys.executable, "-IB", str(assets.SERVER_PACKAGE / "driver.py")],
        "nvidia-smi": ["nvidia-smi"],
        "NVIDIA's container toolkit": ["nvidia-ctk", "--version"],
        "container engine": ["podman" if shutil.which("podman") and not shutil.which("docker") else "docker", "info"],
    }
    with ThreadPoolExecutor(len(commands)) as pool:
        yield from zip(commands, pool.map(_output_of, commands.values()), strict=True)


def _output_of(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=ANSWER_SECONDS)
    except FileNotFoundError:
        return f"{command[0]} is not installed"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    status = f"exit {done.returncode}" if done.returncode else ""
    return (done.stdout + done.stderr).decode(errors="replace") + status
