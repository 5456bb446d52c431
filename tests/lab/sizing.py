"""What must hold of advice, alternatives and goals on either backend. Each change is planned again as an entry."""

import re

from hypothesis import strategies as st

from lab.planning import plan_of
from trtbake.errors import ProblemsFound, Refused
from trtbake.plan.alternatives import alternatives
from trtbake.plan.goal import Goal, ways_to_meet

GOALS = st.builds(Goal, st.sampled_from([None, 1, 24, 300]), st.sampled_from([1000, 8192, 131072]))


def check_warnings(documents, entry):
    for warning in plan_of(documents, **entry).problems:
        if warning.severity == "warning" and warning.change:
            after = plan_of(documents, **entry | warning.change)
            assert after.ok, warning
            alike = (other.reason[:14] for other in after.problems if other.field == warning.field)
            assert warning.reason[:14] not in alike, warning


def check_alternatives(documents, entry):
    plan = plan_of(documents, **entry)
    ways = alternatives(plan)
    assert [way.change for way in ways].count({}) == plan.ok
    assert len({repr(sorted(way.change.items())) for way in ways}) == len(ways)
    for way in ways:
        assert plan_of(documents, **entry | way.change).accepted == way.plan.accepted


def check_goal(documents, entry, goal):
    plans = [plan_of(documents, **entry)]
    try:
        ways = ways_to_meet(plans, goal)
    except ProblemsFound:
        assert not plans[0].ok
        return
    except Refused as error:
        concurrency, context = re.search(r"`(?:--concurrency (\d+) )?--context (\d+)`", error.fix).groups()
        ways = ways_to_meet(plans, goal := Goal(concurrency and int(concurrency), int(context)))
    design = plan_of(documents, **entry | ways[0].change).accepted
    assert design.memory.kv_cache_tokens >= (goal.concurrency or 1) * goal.context
    assert design.limits.max_batch_size >= (goal.concurrency or 1)
    assert (design.limits.max_seq_len, design.max_prompt_tokens) == (goal.context, goal.context - 1)
