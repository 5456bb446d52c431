"""Ask the kernel about the server's connections, also those whose process has closed them."""

from collections.abc import Collection
from pathlib import Path

# The second is missing where IPv6 is switched off.
TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
# The notice that a connection is closed counts as a byte. A client that has gone away never confirms it.
CLOSING_BYTES = 1


def still_sending(ports: Collection[int]) -> int:
    """How many connections to these ports hold bytes that their client has not confirmed."""
    rows = [line.split() for table in TABLES if table.exists() for line in table.read_text().splitlines()[1:]]
    return sum(
        int(address.partition(":")[2], 16) in ports and int(queues.partition(":")[0], 16) > CLOSING_BYTES
        for _, address, _, _, queues, *_ in rows
    )
