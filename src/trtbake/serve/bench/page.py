"""One HTML page that needs no other file, script or network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from trtbake.serve.bench import tables
from trtbake.serve.bench.caveats import caveats
from trtbake.serve.bench.compare import Change
from trtbake.serve.bench.result import Level, Result

TEMPLATE = Path(__file__).with_name("page.html")
# The plot's edges in a picture of 480 by 330.
LEFT, RIGHT, TOP, BOTTOM = 70, 455, 20, 280
MOST_STEPS = 5


@dataclass(frozen=True)
class Axis:
    """From zero, so that distances show ratios."""

    values: Sequence[float]
    start: int
    end: int

    @classmethod
    def covering(cls, largest: float, start: int, end: int) -> "Axis":
        least_step = (largest or 1) / MOST_STEPS
        power = 10.0 ** math.floor(math.log10(least_step))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
        return cls([index * step for index in range(math.floor(largest / step) + 2)], start, end)

    def place(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / self.values[-1], 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.place(value), f"{value:,.10g}") for value in self.values]


def _chart(title: str, latency: Callable[[Level], float], results: dict[str, Result]) -> dict[str, object]:
    levels = [level for result in results.values() for level in result.levels]
    x = Axis.covering(max(map(latency, levels)), LEFT, RIGHT)
    y = Axis.covering(max(level.output_tokens_per_second for level in levels), BOTTOM, TOP)
    lines = {
        role: [(x.place(latency(one)), y.place(one.output_tokens_per_second), one.concurrency) for one in result.levels]
        for role, result in results.items()
    }
    return {"title": title, "x": x, "y": y, "lines": lines}


def page(result: Result, baseline: Result | None = None, changes: Sequence[Change] = ()) -> str:
    results = {**({"baseline": baseline} if baseline else {}), "now": result}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(TEMPLATE.read_text()).render(
        result=result,
        baseline=baseline,
        charts=[
            _chart("Median request, ms", lambda level: level.request.p50, results),
            _chart("Median time to the first token, ms", lambda level: level.first_token.p50, results),
        ],
        levels=tables.level_rows(result),
        changes=tables.change_rows(baseline, result, changes) if baseline else [],
        caveats=caveats(result, baseline),
    )
