#!/usr/bin/env python3
"""Run trtbake from a checkout. The first use prepares a private environment in the cache."""

import fcntl
import hashlib
import marshal
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent
REQUIREMENTS = CHECKOUT / "src" / "trtbake" / "requirements.txt"
SOURCES = [str(CHECKOUT / "src"), str(CHECKOUT / "entrypoint")]
BYTE_CODE_HEADER = 16


def files_in(folder: str) -> "Iterator[os.DirEntry[str]]":
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from files_in(entry.path)
        # Other than finished byte code, __pycache__ holds only what a running Python is about to rename.
        elif entry.name != "ready" and (entry.name.endswith(".pyc") or not folder.endswith("__pycache__")):
            yield entry


def stamp(environment: Path) -> str:
    """Quick to take, and different once anything has happened to a file."""
    statuses = (file.stat(follow_symlinks=False) for file in files_in(str(environment)))
    return hashlib.sha256(repr([(one.st_size, one.st_ctime_ns) for one in statuses]).encode()).hexdigest()


def content(environment: Path) -> str:
    """The same for a copy. Byte code comes and goes, so it is left out, and deleted if it is unreadable."""
    hasher = hashlib.sha256()
    for path in map(Path, files_in(str(environment))):
        if path.parent.name != "__pycache__":
            hasher.update(os.fsencode(path.relative_to(environment)))
            hasher.update(os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes())
        else:
            try:
                marshal.loads(path.read_bytes()[BYTE_CODE_HEADER:])
            except (EOFError, ValueError, TypeError, SystemError):
                path.unlink()
    return hasher.hexdigest()


def is_whole(environment: Path) -> bool:
    """`ready` holds the last stamp and the content's hash. The first release left it empty."""
    ready = environment / "ready"
    if not ready.exists():
        return False
    old_stamp, _, old_content = ready.read_text(errors="replace").partition(" ")
    new_stamp = stamp(environment)
    if new_stamp == old_stamp:
        return True
    new_content = content(environment)
    if old_stamp and new_content != old_content:
        print(f"warning: {environment} is damaged, so it is made again", file=sys.stderr)
        return False
    # On a full disk `cache prune` must still start.
    with suppress(OSError):
        ready.write_text(f"{new_stamp} {new_content}")
    return True


def install(environment: Path) -> None:
    print(f"Preparing a private Python environment in {environment}", file=sys.stderr)
    (environment / "ready").unlink(missing_ok=True)
    shutil.rmtree(environment, ignore_errors=True)
    if subprocess.call([sys.executable, "-m", "venv", str(environment)], stdout=sys.stderr):
        sys.exit("error: Python could not make a virtual environment.\n  On Debian and Ubuntu, install python3-venv.")
    pip = [str(environment / "bin" / "python"), "-m", "pip", "--disable-pip-version-check"]
    # Python compiles the few modules that are used when it first imports them.
    words = ["install", "--quiet", "--no-compile", "--require-hashes", "--no-deps", "-r", str(REQUIREMENTS)]
    if subprocess.call(pip + words, stdout=sys.stderr):
        sys.exit(
            "error: pip could not install trtbake's libraries.\n"
            "  Check the network, or set PIP_INDEX_URL for a mirror and PIP_CERT for a private CA."
        )
    (environment / "ready").write_text(f"{stamp(environment)} {content(environment)}")


def prepare(environment: Path) -> None:
    """Install the locked libraries unless they are there and whole, and keep `cache prune` from them."""
    from trtbake.files import hold

    hold(environment)
    environment.parent.mkdir(exist_ok=True)
    with (environment.parents[1] / "locks" / f"environments-{environment.name}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_whole(environment):
            install(environment)
    os.utime(environment)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is the first that an older Python runs
        sys.exit("error: trtbake needs Python 3.11 or later.\n  Try: python3.11 build.py")
    sys.path[:0] = SOURCES
    from trtbake.files import cache_root

    identity = REQUIREMENTS.read_bytes() + os.fsencode(sys.base_prefix + sys.version)
    environment = cache_root() / "environments" / hashlib.sha256(identity).hexdigest()[:16]
    if Path(sys.prefix) == environment:
        from trtbake.cli import main as command_line

        command_line(program="./build.py")
        return
    try:
        if not (environment / "ready").exists() or os.access(environment, os.W_OK):
            prepare(environment)
    except OSError as error:
        sys.exit(f"error: {error}\n  Set TRTBAKE_CACHE to a writable folder with free space.")
    except KeyboardInterrupt:
        sys.exit(130)
    python = str(environment / "bin" / "python")
    # -I keeps PYTHONPATH and the user's site-packages from shadowing the locked libraries.
    os.execv(python, [python, "-I", str(CHECKOUT / "build.py"), *sys.argv[1:]])


if __name__ == "__main__":
    main()
