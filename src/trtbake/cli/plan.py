"""`plan`."""

from typer import Context, Exit

from trtbake.cli import options
from trtbake.errors import Refused


def plan(context: Context, names: options.Names = None, as_json: options.Json = False, gpu: options.Gpu = None) -> None:
    """Say whether each model fits, and how it would be built."""
    import json

    from trtbake.plan import report, survey
    from trtbake.recipe.project import resolvers

    try:
        chosen = resolvers(context.obj, names, gpu)
    except Refused as error:
        if as_json:
            print(json.dumps(report.refusal_json(error), indent=2))
        raise
    outcomes = survey.plan_all(chosen, gpu)
    if as_json:
        print(json.dumps({"models": [report.outcome_json(outcome) for outcome in outcomes]}, indent=2))
    else:
        from trtbake.plan.display import show

        show(outcomes)
    raise Exit(max(map(survey.exit_code, outcomes), default=0))
