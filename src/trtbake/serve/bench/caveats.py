"""What a reader must know before trusting a result's figures, or their comparison."""

from collections.abc import Iterator

from trtbake.serve.bench.result import Result

# Greedy answers of two engines part ways now and then.
ALIKE_LENGTHS = 0.05


def caveats(result: Result, baseline: Result | None) -> list[str]:
    found = list(_of_comparison(result, baseline)) if baseline else []
    if result.shape.input_tokens and (result.speculation or (baseline and baseline.speculation)):
        found.append(
            "made-up prompts, and answers that go on past their end, say little about how many guesses "
            "speculation gets right. Measure with --prompts FILE"
        )
    return found


def _of_comparison(result: Result, baseline: Result) -> Iterator[str]:
    if baseline.hardware != result.hardware:
        yield f"the baseline was measured on {baseline.hardware}, and this on {result.hardware}"
    if baseline.sampling != result.sampling:
        before, now = (", ".join(f"{k} {v:g}" for k, v in one.sampling.items()) for one in (baseline, result))
        yield f"sampling differs: the baseline's requests stated {before}, and these {now}"
    if baseline.speculation != result.speculation:
        yield from _of_speculation(result, baseline)
    earlier = {level.concurrency: level for level in baseline.levels}
    for level in (level for level in result.levels if level.concurrency in earlier):
        old, place = earlier[level.concurrency], f"at concurrency {level.concurrency} the baseline"
        if old.requests != level.requests:
            yield f"{place} has {old.requests} requests, and this {level.requests}"
        if abs(level.output_tokens / old.output_tokens - 1) > ALIKE_LENGTHS:
            yield f"{place}'s mean answer has {old.output_tokens:.0f} tokens, and this one's {level.output_tokens:.0f}"


def _of_speculation(result: Result, baseline: Result) -> Iterator[str]:
    if baseline.engine != result.engine:
        yield f"more than the speculation differs: the baseline is {baseline.engine}, and this {result.engine}"
    for name, one, other in (("this image", result, baseline), ("the baseline", baseline, result)):
        if lost := [feature for feature in one.lacks if feature not in other.lacks]:
            yield f"both were asked greedily, but only {name} refuses requests for: {', '.join(lost)}"
