"""What the kernel tells of the server's connections."""

import socket

from lab.services import wait_for
from trtbake_server.connections import still_sending


def test_a_closed_connection_is_sending_until_its_client_has_every_byte():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        port = listener.getsockname()[1]
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        client.connect(("127.0.0.1", port))
        with listener.accept()[0] as served:
            assert still_sending([port]) == 0
            served.sendall(bytes(10_000))
        assert (still_sending([port]), still_sending([client.getsockname()[1]])) == (1, 0)
        assert len(b"".join(iter(lambda: client.recv(65536), b""))) == 10_000
        wait_for(lambda: not still_sending([port]), "the last bytes to be confirmed", 20)
