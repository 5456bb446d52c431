"""Where a server that trtbake starts can be reached, and by whom."""

import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from trtbake.deploy.choices import open_to_anyone
from trtbake.deploy.docker_run import shifted_ports
from trtbake.errors import Refused
from trtbake.image.description import PORTS
from trtbake.oci.reference import is_loopback
from trtbake_server.failure import Failure
from trtbake_server.settings import read_api_key

LOOPBACK = "127.0.0.1"


def free_ports() -> dict[str, int]:
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for name in PORTS}


@dataclass(frozen=True)
class Endpoint:
    """By default for trtbake's own use: free ports on the loopback, and no key."""

    host: str = LOOPBACK
    ports: Mapping[str, int] = field(default_factory=free_ports)
    api_key: str | None = field(default=None, repr=False)

    @classmethod
    def for_clients(cls, host: str, port_offset: int, *, force: bool) -> "Endpoint":
        """The usual ports, guarded by the key that this process's variables hold."""
        try:
            key = read_api_key(os.environ)
        except Failure as failure:
            raise Refused(failure.reason.rstrip("."), failure.fix) from None
        if not (key or force or is_loopback(host)):
            raise open_to_anyone(host, "Set TRTBAKE_API_KEY")
        for port in (ports := shifted_ports(port_offset)).values():
            try:
                socket.create_server((host, port)).close()
            except OSError as error:
                fix = "Stop what uses it, or move all ports with --port-offset."
                raise Refused(f"can't listen on {host}:{port}: {os.strerror(error.errno or 0)}", fix) from None
        return cls(socket.gethostbyname(host), ports, key)

    @property
    def variables(self) -> dict[str, str]:
        """This process's own, with no key but the endpoint's."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("TRTBAKE_API_KEY")}
        return kept | ({"TRTBAKE_API_KEY": self.api_key} if self.api_key else {})

    def _address(self, port: str) -> tuple[str, int]:
        return LOOPBACK if self.host == "0.0.0.0" else self.host, self.ports[port]

    def url(self, port: str) -> str:
        return "http://{}:{}".format(*self._address(port))

    def connect(self) -> socket.socket:
        return socket.create_connection(self._address("openai"))
