"""Open the OpenAI port, and start the gateway's workers on it."""

import json
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trtbake_server import processes
from trtbake_server.failure import Exit, Failure
from trtbake_server.settings import Settings
from trtbake_server.shared_state import SharedState

BACKLOG = 2048
# A client that takes no data for this long is dropped, which cancels its generation.
STALL_SECONDS = 60


@dataclass(frozen=True)
class Assignment:
    """What a worker is told. It holds the secrets, so it travels through a pipe."""

    index: int
    listener: int
    state: str
    settings: Settings
    triton_token: str = field(repr=False)


def require_free_ports(settings: Settings) -> None:
    """Triton would find out only after loading the model, and the gateway might meanwhile reach another server."""
    with ExitStack() as held:
        for name, port in settings.ports.items():
            try:
                held.enter_context(socket.create_server((settings.host, port)))
            except OSError as error:
                reason = f"can't listen on {settings.host}:{port}: {str(error.strerror).partition(' (')[0]}."
                fix = f"Set TRTBAKE_{name.upper()}_PORT to a free port, or TRTBAKE_HOST to an address of this machine."
                raise Failure(Exit.PORT, reason, fix) from None


def start_workers(
    root: Path, settings: Settings, state: SharedState, token: str, environment: Mapping[str, str]
) -> list[processes.Child]:
    (metrics := state.path.with_name("metrics")).mkdir()
    # Without the base's site-packages, whose own protobuf or numpy could mix with ours.
    command = [
        sys.executable,
        "-I",
        "-S",
        "-B",
        str(root / "entrypoint" / "trtbake_server" / "gateway" / "__main__.py"),
    ]
    # One prompt is tokenized by one thread, and numpy is only imported, so neither needs a pool of them.
    variables = {**environment, "TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}
    variables["PROMETHEUS_MULTIPROC_DIR"] = str(metrics)
    # gRPC's core would write its notes past our log, and not in its format.
    variables.setdefault("GRPC_VERBOSITY", "NONE")
    workers = []
    for index in range(state.workers):
        # A socket for each, as the kernel then spreads connections evenly.
        address = (settings.host, settings.openai_port)
        with socket.create_server(address, backlog=BACKLOG, reuse_port=True) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
            worker = processes.spawn(command, env=variables, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
            assignment = Assignment(index, listener.fileno(), str(state.path), settings, token)
        assert worker.stdin
        with worker.stdin as pipe:
            pipe.write(json.dumps(asdict(assignment)).encode())
        workers.append(worker)
    return workers
