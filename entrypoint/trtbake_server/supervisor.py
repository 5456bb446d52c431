"""Watch Triton and the gateway from their start to their end."""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbake_server import connections, processes
from trtbake_server.failure import Exit, Failure
from trtbake_server.settings import STOP_MARGIN_SECONDS, Settings
from trtbake_server.shared_state import Phase, SharedState
from trtbake_server.triton_log import TritonLog

POLL_SECONDS = 0.05
WORKER_EXIT_SECONDS = 2
KILL_SECONDS = 2
# The kernel keeps 15 characters of a process's name.
PYTHON_MODEL = "triton_python_b"
OUT_OF_MEMORY = "Signal 9 most often means that the container ran out of memory: raise its limit."

log = logging.getLogger(__name__)


class StopSignals:
    """Counts requests to stop. The first starts a drain, and a second cuts it short."""

    def __init__(self) -> None:
        self.count = 0
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.count += 1


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        state: SharedState,
        stops: StopSignals,
        *,
        triton: processes.Child,
        workers: Sequence[processes.Child],
        rank_pid_files: Sequence[Path],
    ) -> None:
        self._settings, self._state, self._stops = settings, state, stops
        self._triton, self._workers, self._rank_pid_files = triton, workers, rank_pid_files
        self._leader = triton.pid
        # Processes whose end matters although they are not our children, with what to call them.
        self._watched: dict[int, str] = {}
        assert triton.stdout
        self._triton_log = TritonLog(triton.stdout)

    def run(self, on_ready: Callable[[], None]) -> None:
        """Return after a stop that was asked for. Any other end is a Failure."""
        try:
            self._load()
            if self._stops.count:
                log.info("Stopping before the model has loaded.")
                return
            self._watch_ranks_and_models()
            self._state.enter(Phase.SERVING)
            on_ready()
            self._wait(lambda: self._stops.count > 0, float("inf"))
            self._drain()
        finally:
            self._end_everything()

    def _wait(self, condition: Callable[[], bool], deadline: float, *, watching: bool = True) -> bool:
        while True:
            processes.reap([self._triton, *self._workers])
            if watching and (death := self._first_death()):
                raise self._failure(death)
            if (met := condition()) or time.monotonic() >= deadline:
                return met
            time.sleep(POLL_SECONDS)

    def _first_death(self) -> str | None:
        for worker in self._workers:
            if worker.returncode is not None:
                return f"a gateway worker {processes.how_it_ended(worker.returncode)}"
        if self._triton.returncode is not None:
            return f"Triton {processes.how_it_ended(self._triton.returncode)}"
        return next((f"{name} died" for pid, name in self._watched.items() if not processes.is_alive(pid)), None)

    def _failure(self, death: str) -> Failure:
        fix = OUT_OF_MEMORY if "signal 9" in death else "The log above has the details."
        if self._state.phase != Phase.LOADING:
            return Failure(Exit.PROCESS_DIED, f"{death}, so the server ends.", f"Start it again. {fix}")
        lines = [f"{death} before the model had loaded."]
        if self._triton.returncode is not None:
            self._triton_log.finish(seconds=1)
            lines += self._triton_log.last_errors()
        return Failure(Exit.LOAD_FAILED, "\n".join(lines), fix)

    def _load(self) -> None:
        seconds = self._settings.load_timeout_seconds
        if not self._wait(lambda: self._state.all_loaded or self._stops.count > 0, time.monotonic() + seconds):
            hang = " If the ranks hang, NCCL_DEBUG=INFO shows where." if self._rank_pid_files else ""
            fix = f"If the disk is slow, raise TRTBAKE_LOAD_TIMEOUT_SECONDS.{hang}"
            raise Failure(Exit.LOAD_TIMEOUT, f"the model has not loaded after {seconds} s.", fix)

    def _watch_ranks_and_models(self) -> None:
        ranks = [int(path.read_text()) for path in self._rank_pid_files]
        self._leader = ranks[0] if ranks else self._triton.pid
        self._watched = {pid: f"rank {rank}" for rank, pid in enumerate(ranks)}
        # Through the management API a model may be unloaded on purpose.
        if not self._settings.management_api:
            models = [pid for pid, name in processes.descendants().items() if name == PYTHON_MODEL]
            self._watched |= dict.fromkeys(models, "one of Triton's Python models")

    def _drain(self) -> None:
        """The gateway goes first: Triton would cut its streams, or wait for its connections."""
        seconds = self._settings.drain_seconds
        drained_by = time.monotonic() + seconds
        self._state.enter(Phase.STOPPING)
        log.info("Stopping. Running requests have %d s to finish.", seconds)
        self._wait(lambda: self._state.load == 0 or self._stops.count > 1, drained_by)
        if unfinished := self._state.load:
            log.warning("%d generations did not finish in time. TRTBAKE_DRAIN_SECONDS gives more.", unfinished)
        self._stop_workers()
        # mpirun would answer a signal by killing the ranks. Rank 0 finishes its requests, and then ends the others.
        processes.send(self._leader, signal.SIGTERM)
        ended_by = drained_by + STOP_MARGIN_SECONDS - 2 * KILL_SECONDS
        self._wait(lambda: self._triton.returncode is not None or self._stops.count > 1, ended_by, watching=False)
        if self._triton.returncode != 0:
            log.warning("Triton did not end in good order. A client that keeps a connection to it open can cause that.")
        self._wait_for_slow_clients(ended_by)

    def _wait_for_slow_clients(self, deadline: float) -> None:
        """A container's network ends with it, and what the kernel has not yet delivered is then lost."""
        ports = {*self._settings.ports.values()}
        if not (count := connections.still_sending(ports)):
            return
        log.info("Waiting for %d connections to take the rest of their answers.", count)
        self._wait(lambda: not connections.still_sending(ports) or self._stops.count > 1, deadline, watching=False)
        if count := connections.still_sending(ports):
            log.warning("%d connections did not take all of their answers. TRTBAKE_DRAIN_SECONDS gives more.", count)

    def _stop_workers(self) -> None:
        """They first tell the clients that are left that their answers are incomplete."""
        for worker in self._workers:
            worker.terminate()
        deadline = time.monotonic() + WORKER_EXIT_SECONDS
        self._wait(lambda: all(worker.returncode is not None for worker in self._workers), deadline, watching=False)
        for worker in self._workers:
            worker.kill()

    def _end_everything(self) -> None:
        def all_killed() -> bool:
            for pid in (left := processes.descendants()):
                processes.send(pid, signal.SIGKILL)
            return not left

        self._state.enter(Phase.STOPPING)
        self._stop_workers()
        self._wait(all_killed, time.monotonic() + KILL_SECONDS, watching=False)
        self._triton_log.finish(seconds=0.5)
