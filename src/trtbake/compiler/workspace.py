"""A folder in which the compile program works. Finished steps are marked, so a later run resumes."""

import json
import shlex
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trtbake import progress
from trtbake.cache import get_or_make, is_finished, scratch_folder, seal
from trtbake.compiler.executor import COMPILE_FORMAT, ENTRY_DIR, PROGRAM_DIR, WORK_DIR, Executor, Invocation, Step
from trtbake.compiler.platform import Platform
from trtbake.diagnostics.journal import journal
from trtbake.errors import Refused, TrtbakeError, disk_full, program
from trtbake.files import fingerprint, fresh_folder

PROGRAM = ("python3", f"{PROGRAM_DIR}/trtbake/compiler/program")
KILLED = 137
LINES_KEPT = 60


@dataclass
class Workspace:
    executor: Executor
    folder: Path
    gpu: bool = False
    libraries: Path | None = None
    # Sample text on the host, for a design that calibrates.
    calibration_file: Path | None = None
    model: Mapping[str, Path] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    # Raises if the files that a step has read are no longer those of the engine key.
    check_inputs: Callable[[], None] = lambda: None

    @property
    def entry(self) -> Path:
        """What becomes the cache entry."""
        return self._on_host(ENTRY_DIR)

    def _on_host(self, place: str) -> Path:
        return self.folder / Path(place).relative_to(WORK_DIR)

    def _marker(self, step: Step) -> Path:
        return self.folder / f"{step.name}.done"

    def is_done(self, step: Step) -> bool:
        return is_finished(self._on_host(step.output), self._marker(step))

    def run(self, step: Step, check: Callable[[Path], None] = lambda folder: None) -> None:
        """Run a step unless an earlier run finished it. It counts as finished once `check` accepts its output."""
        if self.is_done(step):
            progress.say(f"Reusing the finished {step.name} step")
            return
        output = fresh_folder(self._on_host(step.output))
        with progress.step(f"Running the {step.name} step"):
            progress.say(f"  $ {shlex.join(step.command)}")
            self._execute(f"{step.name} step", step.command, echo=True)
        self.check_inputs()
        check(output)
        seal(output, self._marker(step))

    def ask(self, task: str, request: Any, *, title: str | None = None) -> Any:
        """The answer of one of the compile program's tasks."""
        reply_file = self.folder / "reply.json"
        reply_file.unlink(missing_ok=True)
        (self.folder / "request.json").write_text(json.dumps(self._translated(request)))
        with progress.step(title) if title else nullcontext():
            self._execute(f"{task} task", (*PROGRAM, "task", task), echo=False)
        reply = json.loads(reply_file.read_text())
        journal.keep(f"{task} answer", {"request": request, **reply})
        if "answer" not in reply:
            raise Refused(reply["reason"], reply["fix"])
        return reply["answer"]

    def ask_once(self, task: str, request: Any, *, title: str | None = None) -> Any:
        """The same for an answer that depends on the base alone, and so is remembered by its digest."""
        if not self.executor.identity:
            return self.ask(task, request, title=title)

        remembered = True

        def make(folder: Path) -> None:
            nonlocal remembered
            remembered = False
            (folder / "answer.json").write_text(json.dumps(self.ask(task, request, title=title)))

        key = fingerprint([COMPILE_FORMAT, self.executor.identity, task, request])
        answer = json.loads((get_or_make("probes", key, make) / "answer.json").read_text())
        if remembered:
            journal.keep(f"{task} answer", {"request": request, "remembered answer": answer})
        return answer

    def _translated(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._translated(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._translated(item) for item in value]
        return self.executor.translate(value) if isinstance(value, str) else value

    def _execute(self, title: str, command: Sequence[str], *, echo: bool) -> None:
        invocation = Invocation(
            (*PROGRAM, "run", *command), self.folder, self.model, self.libraries, self.gpu, self.environment
        )
        arguments, environment = self.executor.launch(invocation)
        tail: deque[str] = deque(maxlen=LINES_KEPT)
        # The compile program kills its tool when this pipe closes, however this process ends.
        with (
            journal.log(title, shown=echo) as log,
            subprocess.Popen(
                arguments,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            ) as process,
        ):
            log(f"$ {shlex.join(arguments)}\n")
            for line in process.stdout or ():
                log(line)
                tail.append(line)
                if echo:
                    sys.stderr.write(f"  {line}")
            log(f"[exit {process.wait()}]\n")
        if process.returncode:
            output = "".join(tail)
            raise self.executor.explain(output) or self._failure(f"the {title}", process.returncode, output)

    def _failure(self, what: str, status: int, output: str) -> TrtbakeError:
        resumes = "Finished steps are kept for the next run."
        if "No space left on device" in output or shutil.disk_usage(self.folder).free < 1 << 20:
            return disk_full(f"during {what}, in {self.folder}")
        if status in (KILLED, -9):
            return TrtbakeError(
                f"{what} was killed (exit 137), which usually means that host memory ran out",
                f"`{program()} plan` shows the memory that the build needs. Add memory or swap. {resumes}",
            )
        if "out of memory" in output.lower() or "OutOfMemory" in output:
            return TrtbakeError(
                f"{what} ran out of GPU memory",
                f"Stop other programs on the GPU, or lower `max_num_tokens` and `max_batch_size`. {resumes}",
            )
        last_lines = "".join(f"\n    {line}" for line in output.splitlines()[-8:])
        return TrtbakeError(f"{what} failed with exit {status}:{last_lines}", f"Correct the cause. {resumes}")


_platforms: dict[tuple[str, str | None, str], Platform] = {}


def platform_of(executor: Executor) -> Platform:
    """Asked once by each command, also where the cache can't remember the answer."""
    if (place := (executor.name, executor.identity, executor.translate("python3"))) not in _platforms:
        with scratch_folder() as folder:
            answer = Workspace(executor, Path(folder)).ask_once("describe", None)
        _platforms[place] = Platform.from_answer(executor.name, answer)
    elif journal.entry not in journal.tried:
        journal.keep("platform", asdict(_platforms[place]))  # It was asked for an earlier entry.
    return _platforms[place]
