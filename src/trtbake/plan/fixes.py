"""Find a change of settings that cures a problem, by planning the candidates until one is accepted."""

import heapq
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from trtbake.errors import Change, Problem
from trtbake.recipe.schema import SAME_ON_EVERY_GPU

ErrorsAfter = Callable[[Change], Sequence[Problem]]
MAX_PLANS = 2000


def with_working_fix(problem: Problem, errors_after: ErrorsAfter) -> Problem:
    """The problem with a fix that was planned and accepted. Where none exists it keeps its general advice."""
    if problem.severity != "error" or (change := _search(problem, errors_after)) is None:
        return problem
    for key in reversed(list(change)):
        if (smaller := {k: v for k, v in change.items() if k != key}) and not errors_after(smaller):
            change = smaller
    return with_change(problem, change)


def with_change(problem: Problem, change: Change) -> Problem:
    return replace(problem, change=change, fix=f"{problem.fix} This works: {describe(change)}.")


def placed_in_overrides(problem: Problem, gpu: str) -> Problem:
    """A change was tried on this GPU alone, and in the entry itself its overrides would hide it."""
    if keys := [f"`{key}`" for key in problem.change or () if key not in SAME_ON_EVERY_GPU]:
        return replace(problem, fix=f"{problem.fix} Write {', '.join(keys)} under the `overrides` of {gpu}.")
    return problem


def _search(problem: Problem, errors_after: ErrorsAfter) -> Change | None:
    """Best first: the change that leaves the fewest errors, then the one that came up earliest."""
    order = itertools.count()
    seen: set[str] = set()
    frontier: list[tuple[int, int, Change, Problem]] = [(0, next(order), {}, problem)]
    while frontier and len(seen) < MAX_PLANS:
        _, _, so_far, open_problem = heapq.heappop(frontier)
        for candidate in open_problem.candidates:
            change = {**so_far, **candidate}
            if (identity := repr(sorted(change.items()))) in seen:
                continue
            seen.add(identity)
            if not (errors := errors_after(change)):
                return change
            if all(error.candidates for error in errors):
                heapq.heappush(frontier, (len(errors), next(order), change, errors[0]))
    return None


def describe(change: Change) -> str:
    def one(key: str, value: object) -> str:
        if value is None:
            return f"no `{key}`"
        return f"`{key}: {value if isinstance(value, str) and key != 'triton' else json.dumps(value)}`"

    return ", ".join(one(key, value) for key, value in change.items())
