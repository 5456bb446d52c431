"""The logins that `docker login` and Docker's credential helpers hold."""

import warnings
from dataclasses import dataclass, field

from trtbake.errors import TrtbakeError


@dataclass(frozen=True)
class Login:
    # None where the secret is an identity token, which is traded for access tokens.
    user: str | None
    secret: str = field(repr=False)


def login_for(host: str) -> Login | None:
    """Read anew on each call, since a helper's answer may last only an hour."""
    from docker import auth
    from docker.errors import DockerException

    try:
        with warnings.catch_warnings(action="ignore"):
            found = auth.load_config().resolve_authconfig(host) or {}
    except (DockerException, ValueError) as error:
        raise TrtbakeError(
            f"Docker's login for {host} can't be read: {error}",
            "Correct Docker's config.json, or install the credential helper that it names.",
        ) from None
    stored = {key.lower(): value for key, value in found.items()}
    if token := stored.get("identitytoken"):
        return Login(None, token)
    return Login(stored["username"], stored["password"]) if stored.get("password") else None


def denied(host: str, action: str) -> "Denied":
    if not (login := login_for(host)):
        return Denied(f"{host} wants a login to {action}, and there is none", f"Run `docker login {host}`.")
    return Denied(
        f"{host} does not let the login {f'of {login.user} ' if login.user else ''}{action}",
        f"Run `docker login {host}` with an account that may, or `docker logout {host}` if that login is stale.",
    )


class Denied(TrtbakeError):
    """A registry answered 401 or 403."""
