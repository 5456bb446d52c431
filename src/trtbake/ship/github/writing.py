"""Write the workflows. Those that trtbake's own repository runs too are copied from there."""

import json
import os
import re
import shlex
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trtbake import assets
from trtbake.diagnostics.commit import origin
from trtbake.files import write_atomically
from trtbake.progress import say, warn

HERE = Path(__file__).parent
INSTALLER = "install-trtbake.sh"
# A wheel has them in this folder.
SHARED = ("workflows/images.yml", "workflows/update-lock.yml", "matrix.py")
# A URL or scp's form. The login is left behind, as it may be a token.
REMOTE = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web>[\w.-]+(?::\d+)?)/|(?:ssh://)?\w+@(?P<ssh>[\w.-]+)(?::\d+/|:|/))"
    r"(?P<path>[\w.~%/-]+)",
    re.ASCII,
)


def _git(folder: Path, *arguments: str) -> str:
    try:
        return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def _installed_from() -> str:
    """What pip or uv was given, where that was not a name in an index."""
    with suppress(metadata.PackageNotFoundError, ValueError, KeyError):
        noted = json.loads(metadata.distribution("trtbake").read_text("direct_url.json") or "")
        return str(noted["url"]) if "vcs_info" in noted or "dir_info" in noted else ""
    return ""


def own_repository() -> str:
    """Where a runner can fetch trtbake, or nothing if this copy can't tell."""
    is_checkout = assets.PACKAGE == assets.CHECKOUT / "src/trtbake"
    address = assets.CHECKOUT.as_uri() if is_checkout else _installed_from()
    if address.startswith("file:"):
        # A folder with no .git of its own may lie in someone else's repository.
        folder = Path(unquote(urlsplit(address).path))
        address = _git(folder, "config", "remote.origin.url") if (folder / ".git").exists() else ""
    if not (found := REMOTE.fullmatch(address)):
        return ""
    # A runner has no key for ssh.
    scheme = "http" if address.startswith("http:") else "https"
    return f"{scheme}://{found['web'] or found['ssh']}/{found['path']}"


def _installer(**values: str) -> str:
    blank = re.compile(rf"^({'|'.join(values)})=''$", re.MULTILINE)
    return blank.sub(lambda found: f"{found[1]}={shlex.quote(values[found[1]])}", (HERE / INSTALLER).read_text())


def write_workflows(catalogue: Path) -> list[Path]:
    """Into the repository that holds the catalogue. Returns the new files. One that exists is left as it is."""
    folder = catalogue.parent.resolve()
    root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    repository, made_from = own_repository(), origin()
    commit, named = made_from["commit"] or "", str(folder.relative_to(root) / catalogue.name)
    shared = HERE if (HERE / SHARED[0]).exists() else assets.CHECKOUT / ".github"
    texts = {name: (shared / name).read_text() for name in SHARED}
    texts["workflows/plan.yml"] = (HERE / "plan.yml").read_text()
    texts[INSTALLER] = _installer(repository=repository, commit=commit, catalogue=named)

    written = []
    for name, text in texts.items():
        path = Path(os.path.relpath(root / ".github" / name))
        if not os.path.lexists(path):
            write_atomically(path, text)
            written.append(path)
        elif not path.is_file() or path.read_bytes() != text.encode():
            say(f"{path} is kept as it is. For this version's, remove it and run this again.")
    if (installer := next((path for path in written if path.name == INSTALLER), None)) is None:
        return written
    if unknown := [f"`{name}`" for name, value in (("repository", repository), ("commit", commit)) if not value]:
        warn(f"this copy of trtbake can't tell where it came from: fill in {' and '.join(unknown)} in {installer}")
    else:
        say(f"The workflows install commit {commit[:12]} of {repository}. {installer} has that pin.")
    if made_from["modified"]:
        warn("this copy of trtbake has changes that its commit lacks, so the workflows will run without them")
    return written
