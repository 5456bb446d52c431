"""Start a process for the length of a `with` block, and wait for things to come up."""

import itertools
import os
import random
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

PORTS = (8000, 8001, 8002, 9000)
# A port that the kernel chose could go to any connection before its server starts. So each worker has a range of its
# own, below the kernel's.
FIRST_OFFSET = 2000 * (1 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 10)
OFFSETS = itertools.cycle(random.sample(range(FIRST_OFFSET, FIRST_OFFSET + 1000, 4), 250))


def free_offset():
    """One by which all of an image's ports can move."""
    for offset in itertools.islice(OFFSETS, 250):
        with suppress(OSError), ExitStack() as stack:
            for port in PORTS:
                stack.enter_context(socket.create_server(("127.0.0.1", port + offset)))
            return offset
    raise RuntimeError("none of this worker's ports is free")


def free_port():
    return PORTS[0] + free_offset()


def wait_for(condition, what, seconds=120):
    """The first true value of `condition`. `what` is text, or a function that gives it once time has run out."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError(f"waited {seconds} s for {what() if callable(what) else what}")


@contextmanager
def service(command, log, ready, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        wait_for(lambda: process.poll() is not None or ready(), lambda: f"{command}:\n{log.read_text()[-3000:]}")
        assert process.poll() is None, log.read_text()[-3000:]
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
