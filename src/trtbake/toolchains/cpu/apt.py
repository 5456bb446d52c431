"""Download packages from the host's apt mirror into a private folder. This needs no root and installs nothing."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbake.errors import TrtbakeError

OTHER_WAY = "Set `base_image` to an image with Python 3.11 or 3.12 that this host can pull."


@dataclass(frozen=True)
class Mirror:
    # The label of the archive: Debian or Ubuntu.
    distribution: str
    url: str


def output_of(command: Sequence[str], cwd: Path | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    if done.returncode:
        raise TrtbakeError(f"{command[0]} failed: {done.stderr.strip()[-600:]}", OTHER_WAY)
    return done.stdout


def host_mirror() -> Mirror:
    """The source that has the host's own release."""
    if not shutil.which("apt-get"):
        raise TrtbakeError("this host has no apt", OTHER_WAY)
    from platform import freedesktop_os_release

    system = freedesktop_os_release()
    codename = system.get("UBUNTU_CODENAME") or system.get("DEBIAN_CODENAME") or system.get("VERSION_CODENAME")
    listing = [
        "apt-get",
        "indextargets",
        "--no-release-info",
        "--format",
        "$(RELEASE) $(COMPONENT) $(REPO_URI)",
    ]
    rows = [line.split() for line in output_of(listing).splitlines()]
    urls = [row[2] for row in rows if row[:2] in ([codename, "main"], ["stable", "main"])]
    distribution = "Ubuntu" if "UBUNTU_CODENAME" in system else "Debian"
    if not urls:
        raise TrtbakeError(f"apt has no source for {codename}", OTHER_WAY)
    # Vendors publish under the release's name too, so a path that names the distribution goes first.
    return Mirror(distribution, min(urls, key=lambda url: not url.rstrip("/").endswith(distribution.lower())))


def download(
    mirror: Mirror, suite: str, packages: Sequence[str], folder: Path, *, dependencies: bool = True
) -> list[Path]:
    """The packages' files. apt checks their signatures, and uses the host's proxy and login settings."""
    for name in ("lists/partial", "archives/partial", "empty"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    keyring = f"/usr/share/keyrings/{mirror.distribution.lower()}-archive-keyring.gpg"
    components = "main universe" if mirror.distribution == "Ubuntu" else "main"
    (folder / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror.url} {suite} {components}\n")
    (folder / "status").touch()
    # The host's hooks would clean and report on its own package cache.
    hooks = ("APT::Update::Pre-Invoke", "APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success")
    (folder / "apt.conf").write_text("".join(f"#clear {hook};\n" for hook in hooks))
    options = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": folder / "empty",
        "Dir::Etc::Preferences": folder / "status",
        "Dir::Etc::PreferencesParts": folder / "empty",
        "Dir::State::Lists": folder / "lists",
        "Dir::State::Status": folder / "status",
        "Dir::State::Extended_States": folder / "extended_states",
        "Dir::Cache": folder,
        "APT::Default-Release": "",
        "APT::Install-Recommends": "false",
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
        "Debug::NoLocking": "true",
    }
    apt = [
        "apt-get",
        "-qq",
        "-c",
        str(folder / "apt.conf"),
        *(f"-o{key}={value}" for key, value in options.items()),
    ]
    output_of([*apt, "--error-on=any", "update"])
    action = ["install", "--download-only", "--yes"] if dependencies else ["download"]
    output_of([*apt, *action, *packages], cwd=folder / "archives")
    return sorted((folder / "archives").glob("*.deb"))
