"""One result against an earlier one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from trtbake.errors import Refused, TrtbakeError
from trtbake.serve.bench.result import Level, RequestLengths, Result


@dataclass(frozen=True)
class Measure:
    title: str
    of: Callable[[Level], float]
    more_is_better: bool = False


# Medians only: the 99th percentile of a few dozen requests is the slowest one, and mostly noise.
MEASURES = (
    Measure("tokens/s", lambda level: level.output_tokens_per_second, more_is_better=True),
    Measure("first token p50 ms", lambda level: level.first_token.p50),
    Measure("request p50 ms", lambda level: level.request.p50),
)


@dataclass(frozen=True)
class Change:
    concurrency: int
    measure: str
    before: float
    after: float
    percent: float
    regressed: bool


def check_comparable(baseline: Result, shape: RequestLengths, prompts: Mapping[int, str | None]) -> None:
    """`prompts` has each concurrency, with the hash of its prompts if they are the user's."""
    if baseline.shape != shape:
        given = f"--input-tokens {length}" if (length := baseline.shape.input_tokens) else "its --prompts and"
        raise Refused(
            f"the baseline has {baseline.shape}, and this has {shape}",
            f"Measure with {given} --output-tokens {baseline.shape.output_tokens}.",
        )
    levels = f"--concurrency {','.join(str(level.concurrency) for level in baseline.levels)}"
    if not (shared := [level for level in baseline.levels if level.concurrency in prompts]):
        raise Refused("the baseline has none of these concurrencies", f"Measure with {levels}.")
    for level in shared:
        if level.prompts != prompts[level.concurrency]:
            raise Refused(
                f"the baseline had other prompts at concurrency {level.concurrency}",
                f"Measure with its --prompts and --requests, and with {levels}.",
            )


def changes(baseline: Result, result: Result, threshold_percent: float) -> list[Change]:
    check_comparable(baseline, result.shape, {level.concurrency: level.prompts for level in result.levels})
    earlier = {level.concurrency: level for level in baseline.levels}
    found = []
    for level in (level for level in result.levels if level.concurrency in earlier):
        for measure in MEASURES:
            before, after = measure.of(earlier[level.concurrency]), measure.of(level)
            percent = 100 * (after - before) / before if before else 0.0
            regressed = (-percent if measure.more_is_better else percent) > threshold_percent
            found.append(Change(level.concurrency, measure.title, before, after, percent, regressed))
    return found


def require_no_regression(found: Sequence[Change], threshold_percent: float) -> None:
    if worse := [change for change in found if change.regressed]:
        worst = max(worse, key=lambda change: abs(change.percent))
        raise TrtbakeError(
            f"{len(worse)} of {len(found)} figures are over {threshold_percent:g}% worse than the baseline; "
            f"{worst.measure} at concurrency {worst.concurrency} changed by {worst.percent:+.1f}%",
            "Measure again on an idle host. If the change is meant, keep this result as the new baseline.",
        )
