"""The far end of one connection: take in the command, start or find its job, and pass on what that says."""

import base64
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from trtbake.diagnostics import report
from trtbake.errors import Refused, TrtbakeError
from trtbake.oci.docker import Docker, NoDocker
from trtbake.progress import say, warn
from trtbake.recipe.gpu_choice import host_devices
from trtbake.ship.remote import copies
from trtbake.ship.remote.job import POLL_SECONDS, Job, find_or_start
from trtbake.ship.remote.secrets import Secrets
from trtbake.ship.remote.wire import RESULTS, SILENT_SECONDS, Request, Wire


def carry_out(request: Request, wire: Wire) -> None:
    _check_machine(request)
    copies.fetch(request.files, wire)
    # Only now, so that a machine that is refused never has them.
    wire.send(ready=True)
    job, following, is_earlier = find_or_start(request, Secrets(**wire.receive()))
    if is_earlier:
        state = "still runs" if job.runs else f"ended {_minutes_since(job.folder / 'status')} min ago"
        say(f"Following the same command, which {state} on {request.host}. Its output so far:")
    wire.send(started=True, port_offset=job.port_offset if request.serves else None)
    threading.Thread(target=_listen, args=(wire, job, received := threading.Event()), daemon=True).start()
    _pass_on_output(job, wire)
    _send_results(job, wire)
    received.wait()
    os.close(following)
    job.dismiss()


def _minutes_since(path: Path) -> int:
    return round((time.time() - path.stat().st_mtime) / 60)


def _check_machine(request: Request) -> None:
    """Before a model is copied."""
    if request.needs_docker:
        try:
            Docker.connect()
        except NoDocker as error:
            fix = "Install and start Docker there. If that machine is itself a Triton container, add --executor local."
            raise Refused(f"{request.host} has no Docker to use: {error.reason}", fix) from None
    if request.wants_gpu and not host_devices():
        warn(f"{request.host} shows no GPU, so whatever needs one will fail")


def _listen(wire: Wire, job: Job, received: threading.Event) -> None:
    """Ends this process when the connection is gone, even if a write to it is stuck. The job goes on."""
    with suppress(Exception):
        while True:
            signal.alarm(SILENT_SECONDS)
            message = wire.receive()
            if "stop" in message:
                job.stop()
            elif "received" in message:
                received.set()
                return
    os._exit(0)


def _whole_lines(file: IO[bytes], *, last: bool) -> str:
    read = file.read()
    end = len(read) if last else read.rfind(b"\n") + 1
    file.seek(end - len(read), os.SEEK_CUR)
    return read[:end].decode(errors="replace")


def _pass_on_output(job: Job, wire: Wire) -> None:
    with (job.folder / "err").open("rb") as err, (job.folder / "out").open("rb") as out:
        last = False
        while not last:
            time.sleep(POLL_SECONDS)
            last = not job.runs
            if text := _whole_lines(err, last=last):
                # The near side names its own copy of the report, and tells of an interruption by itself.
                there = str((job.folder / "logs").resolve() / report.REPORT)
                lines = text.splitlines(keepends=True)
                wire.send(err="".join(one for one in lines if there not in one and not one.startswith("Interrupted.")))
            if text := _whole_lines(out, last=last):
                wire.send(out=text)


def _send_results(job: Job, wire: Wire) -> None:
    request, project, logs = job.request, job.project, (job.folder / "logs").resolve()
    if request.lock and (project / request.lock).exists():
        wire.send(lock=(project / request.lock).read_text(encoding="utf-8"))
    for path in sorted(filter(Path.is_file, (project / RESULTS).rglob("*"))):
        wire.send(result=str(path.relative_to(project / RESULTS)), content=base64.b64encode(path.read_bytes()).decode())
    if any(logs.rglob(report.FAILURE_FILES)):
        # An interrupted command leaves its report to be asked for.
        written = logs / report.REPORT if (logs / report.REPORT).exists() else report.write_report(logs)
        wire.send(report=written.read_text(encoding="utf-8", errors="replace"))
    if (status := job.status) is None or status < 0:
        job.stop()
        raise TrtbakeError(
            f"the command was killed on {request.host}",
            "Look there for a restart or a lack of memory, and run this again. Finished steps are kept.",
        )
    wire.send(status=status)
