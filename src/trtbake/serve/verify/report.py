"""What a verification found."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from trtbake.errors import TrtbakeError
from trtbake.image.attachments import FAILED, PASSED, UNVERIFIED

FORMAT_VERSION = 1
Status = Literal["passed", "failed", "skipped"]


class Failed(Exception):
    """A check does not hold."""


class Skipped(Exception):
    """A check does not apply."""


@dataclass(frozen=True)
class Result:
    name: str
    status: Status
    detail: str
    seconds: float = 0

    @property
    def summary(self) -> str:
        return self.detail.partition("\n")[0]


@dataclass(frozen=True)
class Report:
    image: str
    # What was started: the image, or its files on its base, or local processes.
    ran: str
    checks: Sequence[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.checks if result.status == "failed"]

    @property
    def verdict(self) -> str:
        if self.failures:
            return FAILED
        return PASSED if any(result.status == "passed" for result in self.checks) else UNVERIFIED

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, "verdict": self.verdict, **asdict(self)}

    def rows(self) -> list[tuple[str, str, str]]:
        return [("CHECK", "RESULT", "DETAIL"), *((r.name, r.status, r.summary) for r in self.checks)]

    def error(self, fix: str) -> TrtbakeError:
        found = "".join(f"\n  {result.name}: {result.detail}" for result in self.failures)
        return TrtbakeError(f"{self.image} failed verification:{found}", fix)
