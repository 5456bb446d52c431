"""What hosted registries do and Distribution does not. Each function makes a proxy play one of those ways."""

import json
import re
import threading

import jwt

from integration.shipping.proxy import UPLOAD, instead_of, status, with_header

READ = r"(GET|HEAD) /v2/.+/"
ALWAYS = {"times": -1}


def refusal(http_status, code, message, **headers):
    body = json.dumps({"errors": [{"code": code, "message": message}]}).encode()
    return lambda handler: handler.answer(http_status, body, {"Content-Type": "application/json", **headers})


def harbor_session(proxy):
    """Every answer starts a session, in which a write needs the CSRF token that only Harbor's own pages have."""

    def act(handler):
        if "Cookie" in handler.headers and handler.command not in ("GET", "HEAD"):
            return refusal(403, "FORBIDDEN", "CSRF token not found in request")(handler)
        return with_header("Set-Cookie", "sid=0123; Path=/; HttpOnly")(handler)

    proxy.inject("", act, **ALWAYS)


def harbor_quota(proxy):
    message = "adding 5.0 MiB of storage resource will exceed the configured upper limit of 1.0 MiB."
    proxy.inject(UPLOAD, refusal(403, "DENIED", message), **ALWAYS)


def harbor_policy(proxy, repository):
    """No manifest that exists may be pulled. The tags can still be listed."""
    blocked = refusal(412, "PROJECTPOLICYVIOLATION", "current image without vulnerability scanning cannot be pulled")
    proxy.inject(f"(GET|HEAD) /v2/{repository.partition('/')[2]}/manifests/", instead_of(200, blocked), **ALWAYS)


def artifactory(proxy, paths="(manifests|tags)/"):
    """A virtual repository forbids what it lacks."""
    forbidden = refusal(403, "UNAUTHORIZED", "The client does not have permission for manifest")
    proxy.inject(READ + paths, instead_of(404, forbidden), **ALWAYS)


def never_not_found(proxy):
    """The same for blobs and unknown paths too."""
    artifactory(proxy, paths="")


def quay(proxy):
    """A token that may only pull gets no access to a repository until a push has created it."""
    challenge = {"WWW-Authenticate": f'Bearer realm="https://{proxy.address}/token",service="guarded"'}
    unauthorized = refusal(401, "UNAUTHORIZED", "access to the requested resource is not authorized", **challenge)

    def act(handler):
        token = handler.headers.get("Authorization", "").removeprefix("Bearer ")
        access = jwt.decode(token, options={"verify_signature": False})["access"] if token else []
        return proxy.uploaded or any("push" in item["actions"] for item in access) or unauthorized(handler)

    proxy.inject(READ, act, **ALWAYS)


def ghcr_time_limit(proxy, most_bytes, *, first):
    """Time is counted in bytes here. It runs out for the first large uploads, and for any that shares the link."""
    cut, lock = [], threading.Lock()

    def act(handler):
        size = int(handler.headers["Content-Length"])
        with lock:
            is_alone = all(other.status or other is handler.record for other in proxy.matching(UPLOAD))
            if is_alone and len(cut) >= first:
                return True
            cut.append(size)
        handler.rfile.read(most_bytes)
        return handler.cut()

    proxy.inject(UPLOAD, act, larger_than=most_bytes, **ALWAYS)
    return cut


def immutable_tags(proxy, http_status=400, code="TAG_INVALID"):
    """By default with ECR's answer."""

    def act(handler):
        is_taken = any(earlier.status == 201 for earlier in proxy.matching(f"PUT {re.escape(handler.path)}$"))
        return not is_taken or refusal(http_status, code, "The image tag already exists")(handler)

    proxy.inject("PUT .*/manifests/(?!sha256:)", act, **ALWAYS)


def subject_header(proxy):
    """Promises a referrers API. The header's value is never compared."""
    proxy.inject("PUT .*/manifests/", with_header("OCI-Subject", f"sha256:{'0' * 64}"), **ALWAYS)


def nvcr(proxy, uses):
    """A token ends after so many requests, and the challenge that it then gets names a realm that grants nothing."""
    challenge = f'Bearer realm="https://{proxy.address}/authn/token",service="registry",error="invalid_token"'

    def act(handler):
        token = handler.headers.get("Authorization")
        if not token or sum(seen.headers.get("Authorization") == token for seen in proxy.seen) <= uses:
            return True
        return refusal(401, "UNAUTHORIZED", "the token has expired", **{"WWW-Authenticate": challenge})(handler)

    proxy.inject(r"\w+ /authn/token", status(401), **ALWAYS)
    proxy.inject(r"\w+ /v2/", act, **ALWAYS)
