"""HTTP to one registry: its scheme, its tokens, and redirects that carry no credentials."""

import base64
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import requests
from urllib3.exceptions import ConnectTimeoutError

from trtbake import __version__
from trtbake.errors import TrtbakeError
from trtbake.oci import trust
from trtbake.oci.logins import login_for
from trtbake.oci.reference import DOCKER_HUB, is_loopback
from trtbake.oci.retries import TransientFailure
from trtbake.oci.store import Content

PLAIN_HTTP_VARIABLE = "TRTBAKE_PLAIN_HTTP"
TIMEOUT_SECONDS = (10, 60)
# The first also bounds a stalled send, and the second the registry's own checking of a large blob.
UPLOAD_TIMEOUT_SECONDS = (120, 900)
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
MOST_REDIRECTS = 5
# What the token specification assumes where a server names no lifetime.
USUAL_TOKEN_SECONDS = 60
Scopes = tuple[str, ...]


class Unreachable(TrtbakeError):
    """Nothing answers at a registry's address."""


@dataclass(frozen=True)
class Body:
    """A streamed request body. Its length makes requests send Content-Length."""

    content: Content
    size: int

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.content())

    def __len__(self) -> int:
        return self.size


def uses_plain_http(host: str) -> bool:
    return host in os.environ.get(PLAIN_HTTP_VARIABLE, "").replace(",", " ").split()


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


class Connection:
    def __init__(self, host: str, repository: str) -> None:
        """`repository` chooses among logins, of which Podman keeps one for each namespace."""
        self.host, self.repository = host, repository
        self.session = requests.Session()
        self.session.mount("https://", trust.TrustingAdapter(host))
        self.session.headers.update({"User-Agent": f"trtbake/{__version__}", "Accept-Encoding": "identity"})
        self._root = ""
        self._has_answered = False
        self._challenge = ""
        self._authorizations: dict[Scopes, tuple[str, float]] = {}
        self._lock = threading.Lock()

    @property
    def root(self) -> str:
        self._root = self._root or self._find_root()
        return self._root

    def _find_root(self) -> str:
        address = "registry-1.docker.io" if self.host == DOCKER_HUB else self.host
        if uses_plain_http(self.host):
            return f"http://{address}"
        # As with Docker, a registry on this machine may do without TLS. One that has TLS rejects the question.
        if is_loopback((parts := urlsplit(f"//{address}")).hostname) and parts.port:
            try:
                if self._exchange("GET", f"http://{address}/v2/").status_code != 400:
                    return f"http://{address}"
            except TransientFailure:
                if self._has_answered:
                    raise
            self._exchange("GET", f"https://{address}/v2/")
        return f"https://{address}"

    def send(
        self,
        method: str,
        url: str,
        scopes: Scopes,
        *,
        headers: Mapping[str, str] = {},
        content: Content | None = None,
        size: int | None = None,
        stream: bool = False,
    ) -> requests.Response:
        """One attempt, which raises Passing where another may succeed. A refused token is renewed once."""
        url, renewed = urljoin(self.root, url), False
        for _ in range(MOST_REDIRECTS + 2):
            at_home = _origin(url) == _origin(self.root)
            authorization = self._authorization(scopes) if at_home else None
            body = content and (iter(content()) if size is None else Body(content, size) if size else b"")
            reply = self._exchange(method, url, authorization, headers=headers, data=body, stream=stream)
            if reply.is_redirect:
                url = urljoin(url, reply.headers["Location"])
            elif reply.status_code == 401 and at_home and not renewed:
                renewed = bool(authorization)
                self._challenge = reply.headers.get("WWW-Authenticate", "")
                self._authorizations.pop(scopes, None)
                if not self._authorization(scopes):
                    return reply
            else:
                return reply
            reply.close()
        raise TrtbakeError(f"{self.host} redirects in a circle", "Check the registry's proxy and its external URL.")

    def _exchange(self, method: str, url: str, authorization: str | None = None, **options: Any) -> requests.Response:
        # Given as `auth`, since requests would otherwise put a login from ~/.netrc in its place.
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers.update({"Authorization": authorization} if authorization else {})
            return request

        timeout = UPLOAD_TIMEOUT_SECONDS if method in ("PUT", "PATCH") else TIMEOUT_SECONDS
        if is_loopback(urlsplit(url).hostname):
            options["proxies"] = dict.fromkeys(("http", "https", "all"), "")
        try:
            reply = self.session.request(method, url, auth=authorize, timeout=timeout, allow_redirects=False, **options)
        except requests.RequestException as error:
            raise self._failure(url, error) from error
        self._has_answered |= reply.status_code != 400
        if reply.status_code in PASSING_STATUSES:
            reply.close()
            asked = reply.headers.get("Retry-After", "")
            raise TransientFailure(f"{urlsplit(url).netloc} answers {reply.status_code}", asked)
        return reply

    def _failure(self, url: str, error: requests.RequestException) -> Exception:
        host, text = urlsplit(url).netloc, str(error)
        if "CERTIFICATE_VERIFY_FAILED" in text:
            folder = trust.certificate_folders(self.host)[0]
            return Unreachable(
                f"the certificate of {host} is not trusted",
                f"Put its authority's certificate in {folder}/ca.crt, or name that file in SSL_CERT_FILE.",
            )
        if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", text) and not is_loopback(urlsplit(url).hostname):
            return Unreachable(
                f"{host} does not speak TLS", f"If you trust the network, set {PLAIN_HTTP_VARIABLE}={host}."
            )
        # urllib3 files every failure to connect under this class, a refusal and an unknown name too.
        not_connected = isinstance(getattr(error.args[0], "reason", None), ConnectTimeoutError) if error.args else False
        if (not_connected or isinstance(error, requests.exceptions.ProxyError)) and not self._has_answered:
            cause = re.search(r"\[Errno -?\d+\] ([\w ]+)|(timed out)", text)
            return Unreachable(
                f"can't reach {host} ({(cause[1] or cause[2]) if cause else type(error).__name__})",
                "Check the registry's name, the network and HTTPS_PROXY. For a base, name a mirror as `base_image`.",
            )
        return TransientFailure(f"the connection to {host} {'failed' if not_connected else 'broke'}")

    def _authorization(self, scopes: Scopes) -> str | None:
        with self._lock:
            value, renew_at = self._authorizations.get(scopes, ("", 0))
            if time.monotonic() >= renew_at and self._challenge:
                value, seconds = self._log_in(scopes)
                # Half its life, so that no upload starts on a token that is about to end.
                self._authorizations[scopes] = (value, time.monotonic() + seconds / 2)
            return value or None

    def _log_in(self, scopes: Scopes) -> tuple[str, float]:
        """An Authorization header, empty if none is granted, and its lifetime."""
        login, basic = login_for(self.host, self.repository), ""
        if login and login.kind == "registrytoken":
            return f"Bearer {login.secret}", USUAL_TOKEN_SECONDS
        if login and login.kind == "password":
            basic = f"Basic {base64.b64encode(f'{login.user}:{login.secret}'.encode()).decode()}"
        kind, _, details = self._challenge.partition(" ")
        if kind.lower() != "bearer":
            return basic, float("inf")
        challenge = parse_keqv_list([item for item in parse_http_list(details) if "=" in item])
        realm, service = challenge.get("realm", ""), challenge.get("service")
        if not realm.startswith(("https://", f"{urlsplit(self.root).scheme}://")):
            raise TrtbakeError(
                f"{self.host} sends logins to `{realm}`, which has no TLS", "Correct the registry's token realm."
            )
        if login and login.kind == "identitytoken":
            form = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "trtbake"}
            reply = self._exchange("POST", realm, data={**form, "service": service, "scope": " ".join(scopes)})
        else:
            reply = self._exchange("GET", realm, basic, params={"service": service, "scope": list(scopes)})
        try:
            granted = reply.json() if reply.status_code == 200 else {}
        except ValueError:
            granted = {}
        token = granted.get("token") or granted.get("access_token")
        return (f"Bearer {token}", granted.get("expires_in") or USUAL_TOKEN_SECONDS) if token else ("", 0)
