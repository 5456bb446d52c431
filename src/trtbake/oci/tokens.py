"""Answer a registry's challenge: with the login itself, or with a token that its realm gives for it."""

import base64
import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import requests

from trtbake.errors import TrtbakeError
from trtbake.oci.logins import Login, login_for
from trtbake.oci.refusals import printable, stated_reason

MOST_REDIRECTS = 5
# What the token specification assumes where a server names no lifetime.
USUAL_TOKEN_SECONDS = 60
Scopes = tuple[str, ...]


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


@dataclass(frozen=True)
class Challenge:
    # Empty where the registry takes the login itself.
    realm: str
    service: str | None
    # Whether the registry does without TLS, so that its realm may too.
    plain: bool

    @classmethod
    def of(cls, reply: requests.Response) -> "Challenge | None":
        kind, _, details = reply.headers.get("WWW-Authenticate", "").partition(" ")
        fields = parse_keqv_list([item for item in parse_http_list(details) if item.partition("=")[2]])
        realm = urljoin(reply.url, fields.get("realm", "/")) if kind.lower() == "bearer" else ""
        return cls(realm, fields.get("service"), reply.url.startswith("http:")) if kind else None


@dataclass(frozen=True)
class Grant:
    # An Authorization header, or empty.
    header: str = field(default="", repr=False)
    renew_at: float = math.inf
    # The realm's answer, where it has refused.
    refusal: requests.Response | None = None


class Authorizer:
    def __init__(self, host: str, repository: str, exchange: Callable[..., requests.Response]) -> None:
        self.host, self.repository, self._exchange = host, repository, exchange
        self.challenge: Challenge | None = None
        self._secrets: set[str] = set()
        self._grants: dict[tuple[Challenge | None, Scopes], Grant] = {}
        self._lock = threading.Lock()

    def login(self) -> Login | None:
        return login_for(self.host, self.repository)

    def reason_of(self, reply: requests.Response) -> str:
        return printable(stated_reason(reply), self._secrets.copy())

    def grant(self, scopes: Scopes) -> Grant:
        with self._lock:
            if not (challenge := self.challenge):
                return Grant()
            grant = self._grants.get((challenge, scopes))
            if not grant or time.monotonic() >= grant.renew_at:
                grant = self._grants[challenge, scopes] = self._log_in(challenge, scopes)
                self._secrets.add(grant.header.partition(" ")[2])
            return grant

    def forget(self, grant: Grant) -> None:
        """Only this one: another thread may have renewed it already."""
        with self._lock:
            self._grants = {key: kept for key, kept in self._grants.items() if kept is not grant}

    def _log_in(self, challenge: Challenge, scopes: Scopes) -> Grant:
        login = self.login()
        self._secrets |= {login.secret, _basic(login).partition(" ")[2]} if login else set()
        if login and login.kind == "registrytoken":
            return _bearer(login.secret, None)
        if not challenge.realm:
            return Grant(_basic(login))
        reply = self._ask_realm(challenge, scopes, login)
        if reply.status_code in (401, 403):
            # Kept for a while, since a wrong password that is tried again and again locks the account.
            return Grant("", time.monotonic() + USUAL_TOKEN_SECONDS, reply)
        try:
            granted = reply.json() if reply.ok else {}
            return _bearer(granted.get("token") or granted["access_token"], granted.get("expires_in"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise TrtbakeError(
                f"the token service of {self.host} gives no token"
                + ("" if reply.ok else f": {reply.status_code} ({self.reason_of(reply)})"),
                f"Check the repository's name and any proxy on the way, or run `docker login {self.host}` again.",
            ) from None

    def _ask_realm(self, challenge: Challenge, scopes: Scopes, login: Login | None) -> requests.Response:
        url = challenge.realm
        for hop in range(MOST_REDIRECTS + 1):
            if not url.startswith(("https://", "http://") if challenge.plain else "https://"):
                raise TrtbakeError(
                    f"{self.host} sends logins to `{printable(url.partition('?')[0])}`, which has no TLS",
                    "Correct the registry's token realm.",
                )
            if origin(url) != origin(challenge.realm):
                login = None
            if login and login.kind == "identitytoken":
                form = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "trtbake"}
                reply = self._exchange(
                    "POST", url, data={**form, "service": challenge.service, "scope": " ".join(scopes)}
                )
            else:
                # A redirect that has a query has carried the question over.
                question = {} if hop and urlsplit(url).query else {"service": challenge.service, "scope": list(scopes)}
                reply = self._exchange("GET", url, _basic(login), params=question)
            if not reply.is_redirect:
                return reply
            url = urljoin(url, reply.headers["Location"])
        raise endless_redirects(self.host)


def endless_redirects(host: str) -> TrtbakeError:
    return TrtbakeError(f"{host} redirects in a circle", "Check the registry's proxy and its external URL.")


def _basic(login: Login | None) -> str:
    if not login or login.kind != "password":
        return ""
    return f"Basic {base64.b64encode(f'{login.user}:{login.secret}'.encode()).decode()}"


def _bearer(token: str, seconds: float | str | None) -> Grant:
    # A line break would make the HTTP library fail with the whole header in its message.
    header = "Bearer " + re.sub("[^!-~]", "", token)
    # Half its life, so that no upload starts on a token that is about to end.
    return Grant(header, time.monotonic() + float(seconds or USUAL_TOKEN_SECONDS) / 2)
