"""The command that starts Triton: by itself, or under mpirun as one rank or as one for each GPU."""

import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbake_server.failure import Exit, Failure
from trtbake_server.manifest import Manifest
from trtbake_server.settings import Settings

TOKEN_HEADER = "trtbake-token"
MANAGEMENT_APIS = "model-repository,shared-memory,logging,trace"
# The gateway must know these too, so as flags they act as the variable.
PORT_FLAGS = {f"--{name}-port": f"TRTBAKE_{name.upper()}_PORT" for name in ("http", "grpc", "metrics")}
LOG_FLAGS = {
    "debug": ["--log-verbose=1"],
    "info": [],
    "warning": ["--log-info=false"],
    "error": ["--log-info=false", "--log-warning=false"],
}
# By default mpirun pins each rank to one core, although rank 0 serves every request, and it refuses more
# ranks than cores.
MPIRUN = ("mpirun", "--allow-run-as-root", "--bind-to", "none", "--oversubscribe")
# Spawned workers reach their parent by TCP, and Open MPI passes over loopback even where there is nothing else.
FOR_SPAWNING = {"OMPI_MCA_btl_tcp_if_include": "lo"}
FOLLOWER_FLAGS = (
    "--model-control-mode=explicit",
    "--load-model=tensorrt_llm",
    *(f"--allow-{port}=false" for port in ("http", "grpc", "metrics")),
)


def split_port_flags(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The variables that port flags stand for, and the other flags."""
    variables, others, words = {}, [], iter(arguments)
    for word in words:
        flag, has_value, value = word.partition("=")
        if flag in PORT_FLAGS:
            variables[PORT_FLAGS[flag]] = value if has_value else next(words, "missing")
        else:
            others.append(word)
    return variables, others


def refuse_conflicts(flags: Sequence[str], settings: Settings) -> None:
    for word in flags:
        if word.startswith(("--allow-grpc", "--grpc-use-ssl", "--grpc-address", "--http-address")):
            reason = f"{word.partition('=')[0]} would cut the OpenAI API off from Triton."
            raise Failure(Exit.BAD_SETTING, reason, "Leave it out. TRTBAKE_HOST sets the address; put TLS in a proxy.")
        # Triton takes any unique start of a flag's name. These two endpoints know no restrictions.
        if settings.api_key and word.startswith(("--allow-s", "--allow-v")):
            raise Failure(Exit.BAD_SETTING, f"{word} would open a port that ignores the API key.", "Leave it out.")


def executable(manifest: Manifest, root: Path) -> list[str]:
    return [word.format(root=root) for word in manifest.server.command]


def through_base_entrypoint(manifest: Manifest, command: Sequence[str]) -> list[str]:
    """NVIDIA's entrypoint prepares CUDA and prints the licence, and then becomes the command."""
    base = manifest.server.base_entrypoint
    return [base, *command] if base and Path(base).exists() else [*command]


def environment(manifest: Manifest, root: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    own = {name: text.format(root=root, python=sys.base_prefix) for name, text in manifest.server.environment.items()}
    if "PYTHONPATH" in own and inherited.get("PYTHONPATH"):
        own["PYTHONPATH"] += f":{inherited['PYTHONPATH']}"
    # With AIP_MODE, NVIDIA's entrypoint starts a server of its own, and Triton opens a port without restrictions.
    withheld = ("TRTBAKE_API_KEY", "TRTBAKE_API_KEY_FILE", "AIP_MODE")
    return {name: value for name, value in {**inherited, **own}.items() if name not in withheld}


def _restrictions(settings: Settings, token: str) -> list[str]:
    """Triton takes secrets only as arguments, so it gets random ones and never the API key."""
    groups = {"inference": token} if settings.api_key else {}
    if not settings.management_api:
        groups[MANAGEMENT_APIS] = secrets.token_hex(16)
    elif settings.api_key:
        groups[MANAGEMENT_APIS] = token
    flags = ("--http-restricted-api", "--grpc-restricted-protocol")
    return [f"{flag}={apis}:{TOKEN_HEADER}={secret}" for flag in flags for apis, secret in groups.items()]


def pid_file(scratch: Path, rank: int) -> Path:
    return scratch / f"rank{rank}.pid"


def command(
    manifest: Manifest,
    settings: Settings,
    *,
    root: Path,
    repository: Path,
    scratch: Path,
    token: str,
    flags: Sequence[str],
) -> list[str]:
    common = [*executable(manifest, root), f"--model-repository={repository}", "--disable-auto-complete-config"]
    common += [f"--exit-timeout-secs={max(settings.drain_seconds, 5)}", *LOG_FLAGS[settings.log_level]]
    leader = _restrictions(settings, token)
    for name in ("http", "grpc", "metrics"):
        leader += [f"--{name}-port={settings.ports[name]}", f"--{name}-address={settings.host}"]

    def server(rank: int) -> list[str]:
        own = [*FOLLOWER_FLAGS] if rank else leader
        # Ranks must not share the names of their Python models' memory regions.
        regions = f"--backend-config=python,shm-region-prefix-name={scratch.name}_{rank}_"
        return [*common, regions, *flags, *own]

    if not manifest.mpi_ranks:
        return through_base_entrypoint(manifest, server(0))
    words = [*MPIRUN]
    for rank in range(manifest.mpi_ranks):
        # A stop must go to rank 0 alone, and mpirun doesn't tell which process that is.
        words += ["-n", "1", "/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"', str(pid_file(scratch, rank))]
        words += [*server(rank), ":"]
    return through_base_entrypoint(manifest, words[:-1])
