"""Try again, with growing pauses, after a failure that may pass."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from trtbake.errors import Refused, TrtbakeError
from trtbake.progress import say

T = TypeVar("T")
ATTEMPTS_VARIABLE = "TRTBAKE_REGISTRY_ATTEMPTS"
# Together the pauses outlast a registry's restart: about a minute.
USUAL_ATTEMPTS = 9
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30.0


class TransientFailure(Exception):
    """A failure that is worth another try. `retry_after` is the server's header of that name."""

    def __init__(self, reason: str, retry_after: str = "") -> None:
        super().__init__(reason)
        self.asked_pause = int(retry_after) if retry_after.isdigit() else 0


class BrokenOff(TransientFailure):
    """A request that was under way has ended early, or has run out of time."""


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int
    first_pause: float
    longest_asked_pause: float
    # The error for the last failure. It is given what was tried.
    give_up: Callable[[str, TransientFailure], TrtbakeError]
    # Keeps parallel transfers from coming back at the same moment.
    jitter: float = 0


def registry_policy() -> RetryPolicy:
    allowed = os.environ.get(ATTEMPTS_VARIABLE) or str(USUAL_ATTEMPTS)
    if not allowed.isdigit():
        raise Refused(f"{ATTEMPTS_VARIABLE} is `{allowed}`", "Set it to a whole number, or unset it.")

    def give_up(what: str, failure: TransientFailure) -> TrtbakeError:
        return TrtbakeError(
            f"can't {what}, after {max(int(allowed), 1)} attempts: {failure}",
            "Run the command again when the registry is well. Finished blobs are not sent again.",
        )

    return RetryPolicy(int(allowed), FIRST_PAUSE, longest_asked_pause=300, give_up=give_up, jitter=0.2)


class Attempts:
    def __init__(self, what: str, policy: RetryPolicy | None = None) -> None:
        self.what, self.policy, self.failed = what, policy or registry_policy(), 0

    def pause_after(self, failure: TransientFailure) -> None:
        policy = self.policy
        self.failed += 1
        if self.failed >= policy.attempts:
            raise policy.give_up(self.what, failure) from failure
        pause = min(policy.first_pause * 2 ** (self.failed - 1), LONGEST_PAUSE)
        pause *= random.uniform(1 - policy.jitter, 1 + policy.jitter)
        pause = max(pause, min(failure.asked_pause, policy.longest_asked_pause))
        say(f"Can't {self.what}: {failure}. Trying again in {pause:.1f} s.")
        time.sleep(pause)


def retrying(what: str, action: Callable[[], T], policy: RetryPolicy | None = None) -> T:
    attempts = Attempts(what, policy)
    while True:
        try:
            return action()
        except TransientFailure as failure:
            attempts.pause_after(failure)
