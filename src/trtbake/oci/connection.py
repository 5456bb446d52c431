"""HTTP to one registry: its scheme, its failures, and redirects that carry no credentials."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from urllib3.exceptions import ConnectTimeoutError

from trtbake import __version__
from trtbake.errors import TrtbakeError
from trtbake.oci import trust
from trtbake.oci.reference import DOCKER_HUB, is_loopback
from trtbake.oci.refusals import printable
from trtbake.oci.retries import BrokenOff, TransientFailure
from trtbake.oci.store import Content
from trtbake.oci.tokens import MOST_REDIRECTS, Authorizer, Challenge, Grant, Scopes, endless_redirects, origin

PLAIN_HTTP_VARIABLE = "TRTBAKE_PLAIN_HTTP"
TIMEOUT_SECONDS = (10, 60)
# The first also bounds a stalled send, and the second the registry's own checking of a large blob.
UPLOAD_TIMEOUT_SECONDS = (120, 900)
PASSING_STATUSES = (429, 500, 502, 503)
TIMEOUT_STATUSES = (408, 504)
# For a token that is said to have ended. Threads share it, so a renewed one may have ended too.
MOST_RENEWALS = 5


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


def _host_of(url: str) -> str:
    return printable(urlsplit(url).netloc.rpartition("@")[2])


class Connection:
    def __init__(self, host: str, repository: str) -> None:
        """`repository` chooses among logins, of which Podman keeps one for each namespace."""
        self.host, self.authorizer = host, Authorizer(host, repository, self._exchange)
        self.session = requests.Session()
        # Harbor takes a write that carries its session cookie for a browser's, and wants a CSRF token with it.
        self.session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))
        self.session.mount("https://", trust.TrustingAdapter(host))
        self.session.headers.update({"User-Agent": f"trtbake/{__version__}", "Accept-Encoding": "identity"})
        self._root = ""
        self._has_answered = False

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
        """One attempt, which raises TransientFailure where another may succeed. A refused token is renewed."""
        url, renewals = urljoin(self.root, url), 0
        for _ in range(MOST_REDIRECTS + MOST_RENEWALS + 2):
            at_home = origin(url) == origin(self.root)
            grant = self.authorizer.grant(scopes) if at_home else Grant()
            body = content and (iter(content()) if size is None else Body(content, size) if size else b"")
            reply = self._exchange(method, url, grant.header, headers=headers, data=body, stream=stream)
            if reply.is_redirect:
                url = urljoin(url, reply.headers["Location"])
            elif reply.status_code != 401 or not at_home:
                return reply
            elif not grant.header:
                # Heeded only here: to an expired token, nvcr.io names a realm that refuses anonymous users.
                self.authorizer.challenge = Challenge.of(reply)
                if not (grant := self.authorizer.grant(scopes)).header:
                    return reply if grant.refusal is None else grant.refusal
            elif renewals < (MOST_RENEWALS if "invalid_token" in reply.headers.get("WWW-Authenticate", "") else 1):
                # If its realm now refuses, the next request goes without a token, and so learns of any other realm.
                self.authorizer.forget(grant)
                renewals += 1
            else:
                return reply
            reply.close()
        raise endless_redirects(self.host)

    def _exchange(self, method: str, url: str, authorization: str = "", **options: Any) -> requests.Response:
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
        if (status := reply.status_code) in (*PASSING_STATUSES, *TIMEOUT_STATUSES):
            reason = f"{_host_of(url)} answers {status} ({self.authorizer.reason_of(reply)})"
            kind = BrokenOff if status in TIMEOUT_STATUSES else TransientFailure
            raise kind(reason, reply.headers.get("Retry-After", ""))
        return reply

    def _failure(self, url: str, error: requests.RequestException) -> Exception:
        host, text = _host_of(url), str(error)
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
        if not_connected:
            return TransientFailure(f"the connection to {host} failed")
        return BrokenOff(f"the connection to {host} broke")
