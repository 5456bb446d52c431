"""The figures as rows of text, for the terminal and the page alike. The first row has the headings."""

from collections.abc import Sequence

from trtbake.serve.bench.compare import Change
from trtbake.serve.bench.result import Result

Rows = list[Sequence[str]]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def level_rows(result: Result) -> Rows:
    latencies = ("first token p50/p99 ms", "next token p50/p99 ms", "request p50/p99 ms")
    rows: Rows = [("clients", "requests", "tokens/s", "requests/s", *latencies)]
    for level in result.levels:
        rates = map(figure, (level.output_tokens_per_second, level.requests_per_second))
        times = (f"{figure(t.p50)} / {figure(t.p99)}" for t in (level.first_token, level.between_tokens, level.request))
        rows.append((str(level.concurrency), str(level.requests), *rates, *times))
    return rows


def change_rows(baseline: Result, result: Result, changes: Sequence[Change]) -> Rows:
    rows: Rows = [("clients", "figure", "baseline", "now", "change", "verdict")]
    for name in ("speculation", "adapter"):
        if any(both := [getattr(one, name) for one in (baseline, result)]):
            rows.append(("all", name, *(str(one or "none") for one in both), "", ""))
    for change in changes:
        values = (figure(change.before), figure(change.after), f"{change.percent:+.1f}%")
        rows.append((str(change.concurrency), change.measure, *values, "worse" if change.regressed else "ok"))
    return rows
