"""Count every byte that passes between a server on loopback and its clients."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from socketserver import BaseRequestHandler, ThreadingTCPServer


@dataclass
class Traffic:
    address: str = ""
    # The size of each block that a client sent, or received.
    sent: list[int] = field(default_factory=list)
    received: list[int] = field(default_factory=list)


def _carry(source: socket.socket, target: socket.socket, sizes: list[int]) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    with suppress(OSError):
        while block := source.recv(1 << 20):
            sizes.append(len(block))
            target.sendall(block)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def counted(address: str) -> Iterator[Traffic]:
    """Clients use the address of what is yielded."""
    traffic = Traffic()

    class Relay(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(address.split(":")) as upstream:
                (answers := threading.Thread(target=_carry, args=(upstream, self.request, traffic.received))).start()
                _carry(self.request, upstream, traffic.sent)
                answers.join()

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        traffic.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield traffic
        finally:
            server.shutdown()
