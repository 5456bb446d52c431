"""The commit that this copy of trtbake was made from. Standard library only, as the wheel's build runs it too."""

import json
import subprocess
import tomllib
from pathlib import Path
from typing import TypedDict

PACKAGE = Path(__file__).resolve().parent.parent
# Only a wheel or a source distribution has it.
STAMP = "commit.json"


class Origin(TypedDict):
    # Both are None where nothing tells, as in a downloaded archive.
    commit: str | None
    modified: bool | None


def origin() -> Origin:
    try:
        return _stamped() or _checked_out() or Origin(commit=None, modified=None)
    except (OSError, ValueError, KeyError, subprocess.CalledProcessError):
        return Origin(commit=None, modified=None)


def _stamped() -> Origin | None:
    return json.loads((PACKAGE / STAMP).read_bytes()) if (PACKAGE / STAMP).exists() else None


def _checked_out() -> Origin | None:
    """The package may lie in someone's own project, whose commit says nothing about trtbake."""
    root = PACKAGE.parent.parent

    def git(*arguments: str) -> str:
        # Given its folder, git neither searches upwards nor follows GIT_DIR.
        command = ["git", "--no-optional-locks", f"--git-dir={root / '.git'}", f"--work-tree={root}", *arguments]
        return subprocess.run(command, cwd=root, capture_output=True, check=True).stdout.decode().strip()

    if (
        PACKAGE.parent.name != "src"
        or tomllib.loads(git("show", "HEAD:pyproject.toml"))["project"]["name"] != "trtbake"
    ):
        return None
    return Origin(commit=git("rev-parse", "HEAD"), modified=bool(git("status", "--porcelain", "--untracked-files=no")))


def origin_text() -> str:
    found = origin()
    return f"commit {found['commit'] or 'unknown'}{', modified' if found['modified'] else ''}"
