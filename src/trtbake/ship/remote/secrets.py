"""The secrets of one command. On the far side they are files in one process's memory, and end with it."""

import base64
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtbake.errors import Refused, TrtbakeError
from trtbake.oci.logins import as_docker_config, login_for
from trtbake.oci.reference import Reference
from trtbake.progress import warn

# In the far command's folder.
SIGNING_KEY = ".signing-key"
VARIABLE_KEY = "env://"


@dataclass(frozen=True, kw_only=True, repr=False)
class Secrets:
    hub_token: str | None = None
    # As Docker's configuration has them under `auths`.
    logins: dict[str, dict[str, str]] = field(default_factory=dict)
    api_key: str | None = None
    signing_key: str | None = None
    signing_password: str | None = None


def logins_for(images: Iterable[str]) -> dict[str, dict[str, str]]:
    """The first image of a registry decides Docker's login there. trtbake also finds one for a single repository."""
    logins: dict[str, dict[str, str]] = {}
    for host, repository in dict.fromkeys((one.host, one.repository) for one in map(Reference.parse, images)):
        try:
            login = login_for(host, repository)
        except TrtbakeError as error:
            warn(error.reason)
            continue
        if login:
            ((key, entry),) = as_docker_config(login, host)["auths"].items()
            if login.kind == "password":  # Podman reads only this form.
                entry = {"auth": base64.b64encode(f"{login.user}:{login.secret}".encode()).decode()}
            if logins.setdefault(key, entry) != entry:
                logins[f"{host}/{repository}"] = entry
    return logins


def signing_key(key: str | None) -> str | None:
    """The content of a key that is on this machine. One in a KMS is reached with the far side's own rights."""
    if not key or ("://" in key and not key.startswith(VARIABLE_KEY)):
        return None
    if key.startswith(VARIABLE_KEY):
        content = os.environ.get(key.removeprefix(VARIABLE_KEY))
    else:
        content = Path(key).read_text(errors="replace") if Path(key).is_file() else None
    if not content:
        raise Refused(f"there is no signing key {key}", "Make one with `cosign generate-key-pair`.")
    if "COSIGN_PASSWORD" not in os.environ:
        raise Refused(
            "with --ssh, cosign can't ask for the key's password", "Set COSIGN_PASSWORD, even if it is empty."
        )
    return content


def _in_memory(content: str) -> str:
    """A path that only this user can read, and only while this process lives."""
    with open(descriptor := os.memfd_create("trtbake"), "w", closefd=False) as file:
        file.write(content)
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _docker_folder(logins: dict[str, dict[str, str]], folder: Path) -> str:
    """This machine's own contexts, plugins, certificates and logins, with the command's logins over them."""
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker").absolute()
    settings: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError):
        settings = dict(json.loads((own / "config.json").read_bytes()))
    # Docker would ask a helper instead of reading the file.
    settings.pop("credsStore", None)
    helpers = {host: helper for host, helper in (settings.get("credHelpers") or {}).items() if host not in logins}
    settings |= {"auths": (settings.get("auths") or {}) | logins, "credHelpers": helpers}
    folder.mkdir()
    (folder / "config.json").symlink_to(_in_memory(json.dumps(settings)))
    for path in own.glob("*"):
        if path.name != "config.json":
            (folder / path.name).symlink_to(path)
    return str(folder)


def environment_with(secrets: Secrets, scratch: Path, folder: Path) -> dict[str, str]:
    """For a command that runs in `folder`. It gets paths, since a variable shows in every tool's /proc entry."""
    variables = dict(os.environ)
    for content, name, rivals in (
        (secrets.hub_token, "HF_TOKEN_PATH", ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")),
        (secrets.api_key, "TRTBAKE_API_KEY_FILE", ("TRTBAKE_API_KEY",)),
    ):
        if content:
            variables = {key: value for key, value in variables.items() if key not in rivals}
            variables[name] = _in_memory(content)
    if secrets.logins:
        variables.pop("REGISTRY_AUTH_FILE", None)
        variables["DOCKER_CONFIG"] = _docker_folder(secrets.logins, scratch / "docker")
    if secrets.signing_key:
        (folder / SIGNING_KEY).symlink_to(_in_memory(secrets.signing_key))
        variables["COSIGN_PASSWORD"] = secrets.signing_password or ""
    return variables
