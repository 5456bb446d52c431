#!/usr/bin/env python3
"""Run trtbake from a checkout. The first use prepares a private environment in the cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent
REQUIREMENTS = CHECKOUT / "src" / "trtbake" / "requirements.txt"
SOURCES = [str(CHECKOUT / "src"), str(CHECKOUT / "entrypoint")]


def prepare(environment: Path) -> None:
    """Install the locked libraries, unless another process has just done so."""
    environment.parent.mkdir(parents=True, exist_ok=True)
    with environment.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (environment / "ready").exists():
            return
        print(f"Preparing a private Python environment in {environment}", file=sys.stderr)
        shutil.rmtree(environment, ignore_errors=True)
        if subprocess.call([sys.executable, "-m", "venv", str(environment)], stdout=sys.stderr):
            sys.exit(
                "error: Python could not make a virtual environment.\n  On Debian and Ubuntu, install python3-venv."
            )
        pip = [str(environment / "bin" / "python"), "-m", "pip", "--disable-pip-version-check"]
        # Python compiles the few modules that are used when it first imports them.
        install = ["install", "--quiet", "--no-compile", "--require-hashes", "--no-deps", "-r", str(REQUIREMENTS)]
        if subprocess.call(pip + install, stdout=sys.stderr):
            sys.exit(
                "error: pip could not install trtbake's libraries.\n"
                "  Check the network, or set PIP_INDEX_URL for a mirror and PIP_CERT for a private CA."
            )
        (environment / "ready").touch()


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
        if not (environment / "ready").exists():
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
