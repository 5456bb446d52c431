"""A Hub on loopback that serves folders, with gating and faults on request."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lab.xet import Storage

FINE_GRAINED_TOKEN = "hf_" + "mayNotReadGatedOnes" * 2
GOOD_TOKEN = "hf_" + "licenceAccepted" * 2
STRANGERS_TOKEN = "hf_" + "validButNoLicence" * 2
LARGE = (".safetensors", ".bin", ".parquet")
ROUTE = re.compile(
    r"/(?:api/(?:models|datasets)/|datasets/)?(?P<name>[^/]+/[^/]+)"
    r"(?:/(?P<action>revision|tree|resolve|xet-read-token)/(?P<revision>[^/]+)(?:/(?P<file>.+))?)?"
)

NEEDS_A_RIGHT = "Turn on access to gated repositories in the settings of your fine-grained token."


def _describe(name, content):
    git_id = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    sha256 = hashlib.sha256(content).hexdigest()
    lfs = {"size": len(content), "sha256": sha256, "oid": sha256, "pointerSize": 130} if name.endswith(LARGE) else None
    return {"rfilename": name, "size": len(content), "blobId": git_id, "lfs": lfs}


def _part(wanted, headers, content):
    """The answer to a Range header. One that reaches past the end gets what there is."""
    first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", wanted).groups()
    if not (part := content[int(first) : int(last) + 1 if last else None]):
        return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
    return 206, {**headers, "Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"}, part


@dataclass
class Hub:
    url: str = ""
    # Name, then commit, then file name to content. The last commit is `main`.
    repositories: dict = field(default_factory=dict)
    gated: set = field(default_factory=set)
    publishes_hashes: bool = True
    # Statuses that answer the next requests instead.
    faults: list = field(default_factory=list)
    # File names whose content is changed on the way out.
    corrupted: set = field(default_factory=set)
    # Some mirrors answer a request for a part of a file with all of it.
    serves_ranges: bool = True
    # With one, large files are in Xet storage, and their plain URL leads to another host.
    storage: Storage | None = None
    # Until this time, requests whose path holds `limited` are over the rate limit.
    limited_until: float = 0
    limited: str = "/"
    requests: list = field(default_factory=list)
    # File names: of those that were asked for whole, and with the Range header of those that were asked for in part.
    downloads: list = field(default_factory=list)
    ranges: list = field(default_factory=list)

    def use_xet(self):
        self.storage = Storage(f"{self.url.replace('127.0.0.1', 'localhost')}/storage")
        return self.storage

    def publish(self, name, folder):
        files = {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.repositories.setdefault(name, {})[commit] = files
        return commit

    def answer(self, path, token):
        """Status, headers and body."""
        if path == "/api/whoami-v2":
            known = token in (GOOD_TOKEN, STRANGERS_TOKEN, FINE_GRAINED_TOKEN)
            return (200, {}, b'{"name": "someone"}') if known else (401, {}, b"{}")
        if self.limited in path and (left := self.limited_until - time.time()) > 0:
            policy = '"fixed window";"api";q=500;w=300'
            return 429, {"RateLimit": f'"api";r=0;t={int(left)}', "RateLimit-Policy": policy}, b"{}"
        route = ROUTE.fullmatch(path)
        if not route or not (commits := self.repositories.get(route["name"])):
            return 401, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Invalid username or password."}, b"{}"
        if self.faults:
            return self.faults.pop(0), {"Retry-After": "0"}, b"{}"
        commit = list(commits)[-1] if route["revision"] in (None, "main") else route["revision"]
        if (files := commits.get(commit)) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
        if route["action"] == "tree":
            return 404, {}, b"{}"
        if route["action"] == "xet-read-token":
            return self.storage.grant()
        if route["action"] != "resolve":
            listed = [_describe(*file) if self.publishes_hashes else {"rfilename": file[0]} for file in files.items()]
            info = {"id": route["name"], "sha": commit, "siblings": listed, "cardData": {"license": "mit"}}
            return 200, {}, json.dumps(info).encode()
        if route["name"] in self.gated and token == FINE_GRAINED_TOKEN:
            return 403, {"X-Error-Message": NEEDS_A_RIGHT}, b"{}"
        if route["name"] in self.gated and token != GOOD_TOKEN:
            return 403 if token == STRANGERS_TOKEN else 401, {"X-Error-Code": "GatedRepo"}, b"{}"
        if (content := files.get(route["file"])) is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b"{}"
        if self.storage and route["file"].endswith(LARGE):
            link = f'<{self.url}/api/models/{route["name"]}/xet-read-token/{commit}>; rel="xet-auth"'
            return 302, {"X-Repo-Commit": commit, "Link": link, **self.storage.pointer_to(content)}, b""
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        return 200, headers, content[:-1] + b"!" if route["file"] in self.corrupted else content


@contextmanager
def running_hub():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            hub.requests.append((self.command, path))
            wanted = self.headers["Range"]
            if self.command == "GET" and (file := path.partition("/resolve/")[2].partition("/")[2]):
                hub.ranges.append((file, wanted)) if wanted else hub.downloads.append(file)
            if path.startswith("/storage/"):
                status, headers, body = hub.storage.answer(path, wanted)
            else:
                status, headers, body = hub.answer(path, self.headers.get("Authorization", "").removeprefix("Bearer "))
            if status == 200 and wanted and hub.serves_ranges and "/reconstructions/" not in path:
                status, headers, body = _part(wanted, headers, body)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                # A client may hang up once it has read enough.
                with suppress(ConnectionError):
                    self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield hub
        server.shutdown()
