"""Check the host, start Triton and the gateway, and report how they ended."""

import json
import logging
import os
import secrets
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trtbake_server import checks, log, manifest, parts, processes, triton
from trtbake_server.capacity import default_workers
from trtbake_server.failure import Exit, Failure
from trtbake_server.host import Host, read_host, with_own_gpus
from trtbake_server.pytorch import kernels
from trtbake_server.repository import names_its_gpus, repository_for
from trtbake_server.scratch import child_environment, make_scratch
from trtbake_server.settings import STOP_MARGIN_SECONDS, Settings, read_settings
from trtbake_server.shared_state import SharedState
from trtbake_server.supervisor import StopSignals, Supervisor
from trtbake_server.workers import require_free_ports, start_workers

logger = logging.getLogger(__name__)


def main(root: Path, arguments: list[str]) -> int:
    log.configure("info", os.environ.get("TRTBAKE_LOG_FORMAT", "text").lower())
    if arguments and not arguments[0].startswith("-"):
        return _become(arguments, {**os.environ})
    record = manifest.load(root)
    if "--help" in arguments:
        return _become([*triton.executable(record, root), "--help"], triton.environment(record, root, os.environ))
    try:
        _serve(root, record, arguments)
    except Failure as failure:
        logger.error("%s", failure)
        failure.write_termination_log()
        return failure.code
    logger.info("Stopped.")
    return 0


def _become(command: list[str], environment: dict[str, str]) -> int:
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        logger.error("can't run `%s`: %s.\n  Give a program, or Triton flags like --log-verbose=1.", command[0], error)
        # As a shell would.
        return 127 if isinstance(error, FileNotFoundError) else 126


@contextmanager
def _scratch() -> Iterator[Path]:
    # Triton's Python backend makes a folder in /tmp, whatever TMPDIR says, and aborts if it can't.
    if not os.access("/tmp", os.W_OK):
        fix = "Add `--tmpfs /tmp`. In Kubernetes, mount an emptyDir at /tmp."
        raise Failure(Exit.FILES, f"Triton needs to write to /tmp, and user {os.getuid()} can't.", fix)
    try:
        scratch = make_scratch()
    except OSError as error:
        raise Failure(Exit.FILES, f"{error}.", "Free some space in /tmp.") from None
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        # Python models that were killed leave their regions, and a pod's /dev/shm outlives the container.
        for region in Path("/dev/shm").glob(f"{scratch.name}_*"):
            region.unlink(missing_ok=True)


def _checked_host(root: Path, record: manifest.Manifest, settings: Settings) -> Host | None:
    """With the GPUs that will serve. None for a CPU image."""
    if not record.gpu:
        if settings.kv_cache_fraction:
            logger.warning("TRTBAKE_KV_CACHE_FRACTION has no effect on a CPU image.")
        return None
    host = read_host(record.versions.get("cuda"))
    if host.environment:
        logger.info("The host's driver is older than this image's CUDA, so forward compatibility is used.")
    if not names_its_gpus(root):
        host = with_own_gpus(host, record.gpu, record.ranks)
    checks.enforce(record, host, skipped=settings.skip_checks, strict=settings.strict_checks)
    return host


def _environment(root: Path, record: manifest.Manifest, host: Host | None, scratch: Path) -> dict[str, str]:
    environment = triton.environment(record, root, {**child_environment(scratch), **(host.environment if host else {})})
    if not (record.warm_up and record.gpu and host):
        return environment
    caches = scratch / kernels.KERNELS
    # Kernels of another generation would be loaded, and then fail.
    if record.warm_up == "done" and all(list(card.capability) == record.gpu.capability for card in host.driver.devices):
        return kernels.restored_caches(root / manifest.COMPILED / kernels.KERNELS, caches, environment)
    logger.info("The image has no kernels for this GPU. Compiling them can take minutes at each start.")
    return kernels.empty_caches(caches, environment)


def _serve(root: Path, record: manifest.Manifest, arguments: Sequence[str]) -> None:
    started, stops = time.monotonic(), StopSignals()
    port_variables, flags = triton.split_port_flags(arguments)
    settings = read_settings({**os.environ, **port_variables})
    log.configure(settings.log_level, settings.log_format)
    triton.refuse_conflicts(flags, settings)
    require_free_ports(settings)
    host = _checked_host(root, record, settings)
    with _scratch() as scratch:
        engine = _joined(root, scratch)
        if stops.count:
            return
        repository = repository_for(root, scratch, engine=engine.folder, kv_cache_fraction=settings.kv_cache_fraction)
        count = settings.workers or default_workers(record)
        token, state = secrets.token_hex(16), SharedState.create(scratch / "state", count)
        environment = _environment(root, record, host, scratch)
        command = triton.command(
            record, settings, root=root, repository=repository, scratch=scratch, token=token, flags=flags
        )
        processes.adopt_orphans()
        logger.info("Starting Triton for %s, after %.2f s of preparation.", record.name, time.monotonic() - started)
        server = _start_triton(command, environment)
        workers = start_workers(root, settings, state, token, environment)
        ranks = [triton.pid_file(scratch, rank) for rank in range(record.mpi_ranks)]

        def on_ready() -> None:
            engine.release()
            logger.info("%s", ready_message(record, settings, time.monotonic() - started))

        Supervisor(settings, state, stops, triton=server, workers=workers, rank_pid_files=ranks).run(on_ready)


def _joined(root: Path, scratch: Path) -> parts.Joined:
    try:
        return parts.join(root, scratch)
    except parts.JoinError as error:
        raise Failure(Exit.FILES, str(error), "") from None


def _start_triton(command: Sequence[str], environment: dict[str, str]) -> processes.Child:
    try:
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return processes.spawn(command, env=environment, stdin=subprocess.DEVNULL, **output)
    except OSError as error:
        fix = "Build the image on a base that has it; see `base_image` and `runtime_base_image` in models.yaml."
        raise Failure(Exit.LOAD_FAILED, f"can't run {command[0]}: {error.strerror}.", fix) from None


def ready_message(record: manifest.Manifest, settings: Settings, seconds: float) -> str:
    """The example is a plain completion, since that works with every model."""
    body = {"model": record.served_names[0], "prompt": "The capital of France is", "max_tokens": 16}
    key = ' -H "Authorization: Bearer $TRTBAKE_API_KEY"' if settings.api_key else ""
    url, stop = f"http://{settings.own_address}:{settings.openai_port}", settings.drain_seconds + STOP_MARGIN_SECONDS
    return (
        f"{record.name} is ready after {seconds:.1f} s. The OpenAI API is on port {settings.openai_port}, and Triton "
        f"on {settings.http_port} (HTTP), {settings.grpc_port} (gRPC) and {settings.metrics_port} (metrics).\n"
        f"  curl {url}/v1/completions{key} -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}\n"
        f"  For running requests to finish on `docker stop`, start the container with --stop-timeout {stop}."
    )
