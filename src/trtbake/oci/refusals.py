"""A registry's refusal as a message: its own reason, made safe to print, and the way out."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

import requests

from trtbake.diagnostics.secrets import REDACTED, SHORTEST_SUSPECT
from trtbake.errors import TrtbakeError
from trtbake.oci.logins import Login

LONGEST_REASON = 500
# The specification's fields, then those of OAuth, Docker Hub's token service and Quay.
REASON_FIELDS = ("code", "message", "detail", "error", "error_description", "details", "error_message")
ABOUT_QUOTA = re.compile(r"quota|(upper|storage) limit", re.IGNORECASE)
BLOCKED_BY_POLICY = 412


class Refusal(TrtbakeError):
    """A registry has answered, and repeating the request would not help."""

    def __init__(self, status: int, reason: str, fix: str) -> None:
        super().__init__(reason, fix)
        self.status = status

    @property
    def hides(self) -> bool:
        """Whether it leaves open if the thing exists. Artifactory and Quay refuse to say that it doesn't."""
        return self.status in (401, 403, BLOCKED_BY_POLICY)


def printable(text: str, secrets: Iterable[str] = ()) -> str:
    """A server's text as one short line, which can't steer a terminal or repeat a secret that it was sent."""
    for secret in sorted((secret for secret in secrets if len(secret) >= SHORTEST_SUSPECT), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    line = " ".join(text.split(maxsplit=LONGEST_REASON))[: LONGEST_REASON + 1]
    line = "".join(letter if letter.isprintable() else "?" for letter in line)
    return line if len(line) <= LONGEST_REASON else f"{line[:LONGEST_REASON]}..."


def stated_reason(reply: requests.Response) -> str:
    """Its codes and messages, as they came."""
    try:
        body = reply.content
    except requests.RequestException:
        body = b""
    try:
        document = json.loads(body)
        reason = "; ".join(map(_reason_in, document.get("errors") or [document]))
    except (ValueError, TypeError, AttributeError, RecursionError):
        # Markup is a proxy's page, or a storage service's copy of the signed request.
        reason = "" if body.lstrip().startswith(b"<") else body.decode(errors="replace").strip()
    return reason or reply.reason


def _reason_in(error: dict[str, Any]) -> str:
    return ": ".join(dict.fromkeys(text for name in REASON_FIELDS if isinstance(text := error.get(name), str) and text))


def refused(host: str, what: str, status: int, stated: str) -> Refusal:
    if ABOUT_QUOTA.search(stated):
        fix = "Delete old images there, or have the quota raised. Finished blobs are not sent again."
    elif status == BLOCKED_BY_POLICY:
        fix = "That is a policy of the registry's project. Meet it, or ask its administrator for an exception."
    else:
        fix = "Check the repository's name and rules. Some registries want it created first."
    return Refusal(status, f"can't {what}: {host} answers {status} ({stated})", fix)


def denied(host: str, action: str, status: int, stated: str, login: Login | None) -> Refusal:
    """For 401 and 403. The second is also the answer to much that no login would mend."""
    if ABOUT_QUOTA.search(stated):
        return refused(host, action, status, stated)
    if login:
        program, owner = login.file.program, f"of {printable(login.user)} " if login.user else ""
        reason = f"{host} does not let the login {owner}{action}"
        fix = (
            f"`{program} login {host}` with an account that may, or `{program} logout {host}` "
            f"if the login from {login.file.path} is stale."
        )
    else:
        reason, fix = f"{host} wants a login to {action}, and there is none", f"`docker login {host}`."
    if status == 401:
        reason, fix = f"{reason}: {status} ({stated})", f"Run {fix}"
    else:
        reason, fix = f"can't {action}: {host} answers {status} ({stated})", f"If that is about access, run {fix}"
    if action.startswith("pull"):
        fix += " Some registries also answer so for a name or tag that they don't have."
    if host == "ghcr.io" and os.environ.get("GITHUB_ACTIONS"):
        fix += (
            " GITHUB_TOKEN needs the workflow's `packages` permission, and a package that a person pushed first must "
            "list this repository under `Manage Actions access` in its settings."
        )
    return Refusal(status, reason, fix)
