"""The repository that a catalogue is kept in. GHCR links a package to it, which lets its workflows push."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from trtbake.errors import Refused
from trtbake.recipe.catalogue import Recipe

SOURCE_LABEL = "org.opencontainers.image.source"
SOURCE_VARIABLE = "TRTBAKE_SOURCE_URL"
# A URL or scp's form, also with a name such as github.com-work, by which ssh's configuration chooses a key.
# Only the owner and the name are taken from it, so that a token in it goes nowhere.
GITHUB_REMOTE = re.compile(
    r"(?:[a-z+]+://)?(?:[^/]*@)?(?:www\.|ssh\.)?github(?:\.com)?(?:[-_][\w-]+)?(?::\d+/|:/?|/)"
    r"(?P<owner>[\w-]+)/(?P<name>[\w.-]+?)(?:\.git)?/*(?:[?#].*)?",
    re.IGNORECASE | re.ASCII,
)
PUBLIC_URL = re.compile(r"https?://[\w.:-]+(/[\w.~%+/-]*)?", re.ASCII)


def source_url(recipe: Recipe) -> str | None:
    """The checkout comes before the workflow's variables, so that it gives one answer wherever it is built."""
    if (chosen := os.environ.get(SOURCE_VARIABLE)) is not None:
        if chosen and not PUBLIC_URL.fullmatch(chosen):
            raise Refused(
                f"{SOURCE_VARIABLE} is not a URL that an image may show",
                "Write it like https://github.com/org/models, with no login or query. Empty, it leaves the label out.",
            )
        return chosen or None
    if remotes := _github_remotes(recipe.directory):
        # In a fork, the images belong to the repository of the registry's owner.
        owned = (found for found in remotes if recipe.repository.startswith(f"ghcr.io/{found['owner'].lower()}/"))
        return "https://github.com/{owner}/{name}".format_map(next(owned, remotes[0]).groupdict())
    server, name = os.environ.get("GITHUB_SERVER_URL") or "https://github.com", os.environ.get("GITHUB_REPOSITORY")
    return f"{server}/{name}" if name and PUBLIC_URL.fullmatch(f"{server}/{name}") else None


def _github_remotes(folder: Path) -> list[re.Match[str]]:
    """`origin` first, and the others by name."""
    if not shutil.which("git"):
        return []
    listed = subprocess.run(["git", "-C", folder, "remote", "-v"], capture_output=True, text=True, errors="replace")
    remotes = sorted(
        re.findall(r"^(\S+)\t(\S+)", listed.stdout, re.MULTILINE), key=lambda remote: remote[0] != "origin"
    )
    return [found for _, url in remotes if (found := GITHUB_REMOTE.fullmatch(url))]
