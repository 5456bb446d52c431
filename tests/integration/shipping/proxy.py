"""A proxy before a real registry, which records requests, enforces a layer limit and injects faults."""

import http.client
import re
import socket
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

UPLOAD = r"(PUT|PATCH) .*/blobs/uploads/"


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body_bytes: int = 0
    # 0 while it is under way, and -1 if it was cut off before the registry answered.
    status: int = 0

    @property
    def line(self):
        return f"{self.method} {self.path}"


@dataclass
class Fault:
    pattern: str
    # Gets the request's handler, and returns true if the request is to go on to the registry.
    action: Callable
    times: int = 1
    skip: int = 0
    larger_than: int = -1


@dataclass
class Proxy:
    connect: Callable
    address: str = ""
    layer_limit: int | None = None
    seen: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    # Paths that the proxy answers by itself.
    routes: dict = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def inject(self, pattern, action, **options):
        self.faults.append(fault := Fault(pattern, action, **options))
        return fault

    def reset(self):
        self.seen, self.faults, self.layer_limit = [], [], None

    def matching(self, pattern):
        return [request for request in self.seen if re.match(pattern, request.line)]

    @property
    def uploaded(self):
        """The digests of the blobs that were uploaded, as opposed to mounted."""
        done = (request for request in self.matching("PUT .*/blobs/uploads/") if request.status == 201)
        return [parse_qs(urlsplit(request.path).query)["digest"][0] for request in done]

    def fault_for(self, line, size):
        with self.lock:
            for fault in self.faults:
                if fault.times and size > fault.larger_than and re.match(fault.pattern, line):
                    if fault.skip:
                        fault.skip -= 1
                        continue
                    fault.times -= 1
                    return fault
        return None


def status(code, **headers):
    return lambda handler: handler.answer(code, b"", {name.replace("_", "-"): v for name, v in headers.items()})


def drop(handler):
    """Cut the connection in mid-request."""
    handler.rfile.read(int(handler.headers.get("Content-Length", 0)) // 2)
    handler.cut()


def lose_the_answer(handler):
    handler.answer_limit = -1
    return True


def cut_the_answer(handler):
    handler.answer_limit = 1_100_000
    return True


def with_header(name, value):
    def action(handler):
        handler.more_headers[name] = value
        return True

    return action


def instead_of(code, action):
    """Replace the registry's answer where it has this status."""

    def replace(handler):
        handler.replacements[code] = action
        return True

    return replace


def corrupt(handler):
    handler.alter = lambda chunk: chunk.swapcase()
    return True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def cut(self):
        self.close_connection, self.record.status = True, self.record.status or -1
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def body(self):
        if self.body_is_read:
            return
        self.body_is_read = True
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers.get("Content-Length", 0))
        while left:
            if not (chunk := self.rfile.read(min(left, 1 << 20))):
                raise ConnectionError
            left -= len(chunk)
            yield chunk

    def answer(self, code, content, headers=None):
        for _ in self.body():
            pass
        self.record.status = code
        self.send_response(code)
        for name, value in {**self.more_headers, **(headers or {}), "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    def serve(self):
        proxy, size = self.server.proxy, int(self.headers.get("Content-Length", 0))
        self.record, self.answer_limit, self.alter = Seen(self.command, self.path, dict(self.headers)), None, bytes
        self.more_headers, self.replacements, self.body_is_read = {}, {}, False
        proxy.seen.append(self.record)
        if (fault := proxy.fault_for(self.record.line, size)) and not fault.action(self):
            return
        if route := proxy.routes.get(urlsplit(self.path).path):
            route(self)
        elif proxy.layer_limit and size > proxy.layer_limit:
            self.answer(413, b"")
        else:
            try:
                self.forward(proxy.connect())
            except (OSError, http.client.HTTPException):
                self.cut()

    def forward(self, upstream):
        def counted():
            for chunk in self.body():
                self.record.body_bytes += len(chunk)
                yield self.alter(chunk)

        chunked = "Transfer-Encoding" in self.headers
        # Docker 20.10 sends one Accept line for each media type, in any order.
        headers = {name: ", ".join(self.headers.get_all(name)) for name in self.headers}
        body = counted() if chunked or int(self.headers.get("Content-Length", 0)) else None
        try:
            # A registry that refuses a request answers before it has read the body.
            with suppress(BrokenPipeError, ConnectionResetError):
                upstream.request(self.command, self.path, body, headers, encode_chunked=chunked)
            reply = upstream.getresponse()
            for _ in body or ():
                pass
            self.record.status = reply.status
            if replacement := self.replacements.get(reply.status):
                return replacement(self)
            if self.answer_limit == -1:
                return self.cut()
            whole = None if reply.getheader("Content-Length") else reply.read()
            self.send_response_only(reply.status)
            for name, value in (*reply.getheaders(), *self.more_headers.items()):
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            if whole is not None:
                self.send_header("Content-Length", len(whole))
            self.end_headers()
            self.wfile.write(whole or b"")
            while chunk := reply.read(self.answer_limit or 1 << 20):
                self.wfile.write(self.alter(chunk) if self.command == "GET" else chunk)
                if self.answer_limit:
                    return self.cut()
        finally:
            upstream.close()
        return None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    tls = None

    def finish_request(self, request, address):
        # Clients that hang up, or that speak no TLS, are part of the tests.
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, address)


@contextmanager
def proxying(connect, tls=None, port=0):
    with Server(("127.0.0.1", port), Handler) as server:
        server.tls, server.proxy = tls, Proxy(connect, f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.proxy
        finally:
            server.shutdown()
