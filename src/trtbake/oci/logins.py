"""The logins that `docker login`, `podman login` and credential helpers hold."""

import json
import os
import re
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from trtbake.diagnostics.secrets import LoginFile, login_files
from trtbake.errors import TrtbakeError
from trtbake.oci.reference import DOCKER_HUB
from trtbake.progress import warn

_warn_once = cache(warn)


@dataclass(frozen=True)
class Login:
    file: LoginFile
    # The field that holds the secret. An identity token is traded for access tokens, and a registry token is one.
    kind: Literal["password", "identitytoken", "registrytoken"]
    user: str
    secret: str = field(repr=False)


def login_for(host: str, repository: str) -> Login | None:
    """From the first file that has one. Read anew on each call, since a helper's answer may last only an hour."""
    failures = []
    for file in login_files():
        try:
            if login := _login_in(file, host, repository):
                return login
        except TrtbakeError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None


def as_docker_config(login: Login, host: str) -> dict[str, Any]:
    from docker.auth import INDEX_URL

    key = INDEX_URL if _registry_of(host) == DOCKER_HUB else host
    return {"auths": {key: {"username": login.user, login.kind: login.secret}}}


def _fields(value: Any) -> dict[str, Any]:
    """Those of a JSON object that hold something. Docker and Podman match their names in any case."""
    return {name.lower(): item for name, item in value.items() if item} if isinstance(value, dict) else {}


def _read(path: Path) -> dict[str, Any]:
    try:
        return _fields(json.loads(path.read_bytes().strip() or b"{}")) if os.access(path, os.F_OK) else {}
    except (OSError, ValueError) as error:
        # Like Docker, go on without it: a public image needs no login.
        _warn_once(f"no login is taken from {path}: {getattr(error, 'strerror', 'it is not valid JSON')}")
        return {}


def _login_in(file: LoginFile, host: str, repository: str) -> Login | None:
    from docker import auth
    from docker.errors import DockerException

    config, registry = _read(file.path), _registry_of(host)
    helpers = {_registry_of(key): helper for key, helper in _fields(config.get("credhelpers")).items()}
    # The library only runs the helper. It drops, or fails on, entries that Docker itself reads.
    helper = auth.AuthConfig({"credsStore": helpers.get(registry) or config.get("credsstore")})
    try:
        with warnings.catch_warnings(action="ignore"):
            answer = helper.resolve_authconfig(DOCKER_HUB if registry == DOCKER_HUB else host)
        # The older .dockercfg has its entries at the top.
        entries = _entries(_fields(config.get("auths")) or config, registry, repository, file)
        return next(filter(None, (_login(_fields(entry), file) for entry in (answer, *entries))), None)
    except (DockerException, ValueError, TypeError, KeyError) as error:
        # Python's words on a value that it can't decode would show a piece of the secret.
        reason = error if isinstance(error, DockerException) else "its entry or its helper's answer is malformed"
        raise TrtbakeError(
            f"the login for {host} in {file.path} can't be read: {reason}",
            f"Run `{file.program} login {host}` again, or install the credential helper that the file names.",
        ) from None


def _registry_of(key: str) -> str:
    host = re.sub("^https?://", "", key.lower()).partition("/")[0]
    return DOCKER_HUB if host in (f"index.{DOCKER_HUB}", f"registry-1.{DOCKER_HUB}") else host


def _entries(entries: dict[str, Any], registry: str, repository: str, file: LoginFile) -> list[Any]:
    """Those that apply, with the longest namespace first, and a key that is a URL after a plain one."""
    ranks = {}
    for key in (key for key in entries if _registry_of(key) == registry):
        namespace = key.partition("/")[2].strip("/")
        if "://" not in key and (not namespace or f"{repository}/".startswith(f"{namespace}/")):
            ranks[key] = -len(namespace)
        elif "://" in key or file.program == "docker":  # Docker passes over any path.
            ranks[key] = 1
    return [entries[key] for key in sorted(ranks, key=ranks.__getitem__)]


def _login(entry: dict[str, Any], file: LoginFile) -> Login | None:
    from docker.auth import decode_auth

    user, password = entry.get("username", ""), entry.get("password", "")
    for kind in ("registrytoken", "identitytoken"):
        if kind in entry:
            return Login(file, kind, "", str(entry[kind]))
    if "auth" in entry:
        # Kubernetes takes it without its padding, and more than enough does no harm.
        user, password = decode_auth(entry["auth"] + "==")
    return Login(file, "password", str(user), str(password)) if password else None
