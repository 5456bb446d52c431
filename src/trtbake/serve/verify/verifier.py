"""Start a server once, and put it through the checks."""

import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

from trtbake import progress
from trtbake.errors import Refused
from trtbake.serve.client import BadAnswer
from trtbake.serve.launchers import Container, Subject
from trtbake.serve.server import NotReady
from trtbake.serve.verify import load_checks, secrets, text_checks
from trtbake.serve.verify.names import USUAL_READY_SECONDS, CheckName
from trtbake.serve.verify.report import Failed, Report, Result, Skipped
from trtbake.serve.verify.start import CONFINEMENT, Running, description_of, started
from trtbake_server.failure import Exit
from trtbake_server.manifest import Manifest

# These say nothing about the image, so they must not end up in its record.
HOST_FAULTS = (Exit.NO_GPU, Exit.GPU_COUNT, Exit.CAPABILITY, Exit.SM_COUNT, Exit.DRIVER, Exit.GPU_MEMORY)
Check = Callable[[Running], str]
CHECKS: dict[CheckName, Check] = {
    CheckName.ANSWERS: text_checks.answers,
    CheckName.NO_ECHO: text_checks.no_echo,
    CheckName.CHAT_ENDS: text_checks.chat_ends,
    CheckName.STREAM: text_checks.stream,
    CheckName.LONGEST_PROMPT: load_checks.longest_prompt,
    CheckName.FULL_BATCH: load_checks.full_batch,
    CheckName.NO_SECRETS: secrets.no_secrets,
    CheckName.DRAIN: load_checks.drain,
}


def verify(subject: Subject, *, only: Collection[CheckName] = (), ready_seconds: int = USUAL_READY_SECONDS) -> Report:
    """Each check's result is shown as soon as it is known."""
    with progress.step(f"Verifying {subject.name}"):
        results = _start_and_check(subject, only, ready_seconds)
        if (first := results[CheckName.READY]).status == "failed" and isinstance(subject, Container):
            progress.say("The server did not start confined. Trying without, to tell why.")
            again = _start_and_check(subject, only, ready_seconds, confined_failure=first.detail)
            results = again if again[CheckName.READY].status == "passed" else results
    never_started = results[CheckName.READY].status == "failed"
    reason = "the server did not start" if never_started else "left out by --only"
    names = [CheckName.READY, CheckName.ISOLATED, *(name for name, _ in _checks(subject.manifest, ()))]
    checks = [results.get(name) or Result(name, "skipped", reason) for name in names]
    return Report(subject.name, description_of(subject), checks)


def unverified(image: str) -> Report:
    names = [name for name in CheckName if name != CheckName.ADAPTERS]
    return Report(image, "nothing", [Result(name, "skipped", "built with --no-verify") for name in names])


def _checks(manifest: Manifest, only: Collection[CheckName]) -> Iterator[tuple[str, Check]]:
    """Those that follow the start, by their names in the report."""
    for kind in (kind for kind in CheckName if not only or kind in only):
        if kind == CheckName.ADAPTERS:
            for adapter in manifest.adapters:
                yield f"adapter:{adapter.name}", partial(text_checks.adapter_answers, name=adapter.name)
        elif kind in CHECKS:
            yield kind, CHECKS[kind]


def _start_and_check(
    subject: Subject, only: Collection[CheckName], ready_seconds: int, confined_failure: str | None = None
) -> dict[str, Result]:
    with started(subject, ready_seconds, confined=confined_failure is None) as running:
        results = [_run(CheckName.READY, partial(_ready, running, ready_seconds))]
        if results[0].status == "passed":
            results.append(_run(CheckName.ISOLATED, partial(_isolated, subject, confined_failure)))
            results += [_run(name, partial(check, running)) for name, check in _checks(subject.manifest, only)]
    return {result.name: result for result in results}


def _run(name: str, check: Callable[[], str]) -> Result:
    began = time.monotonic()
    try:
        result = Result(name, "passed", check(), round(time.monotonic() - began, 1))
    except Skipped as reason:
        result = Result(name, "skipped", str(reason))
    except (Failed, BadAnswer) as reason:
        result = Result(name, "failed", str(reason), round(time.monotonic() - began, 1))
    progress.say(f"  {name:<15} {result.status:<8} {result.summary}")
    return result


def _ready(running: Running, seconds: int) -> str:
    began = time.monotonic()
    try:
        running.server.wait_until_ready(seconds)
    except NotReady as error:
        if running.server.process.returncode in HOST_FAULTS:
            raise Refused(f"this host can't run the image: {error.reason}", "Verify it on a host that can.") from None
        raise Failed(error.reason) from None
    return f"after {time.monotonic() - began:.0f} s"


def _isolated(subject: Subject, confined_failure: str | None) -> str:
    if not isinstance(subject, Container):
        raise Skipped("the local executor has no container")
    if confined_failure is not None:
        raise Failed(f"it starts, but not with {CONFINEMENT}: {confined_failure}")
    return CONFINEMENT
