"""`plan`."""

from typing import Annotated

from typer import Context, Exit, Option

from trtbake.cli import options
from trtbake.errors import Refused


def plan(
    context: Context,
    names: options.Names = None,
    as_json: options.Json = False,
    gpu: options.Gpu = None,
    alternatives: Annotated[
        bool, Option("--alternatives", help="Compare other numbers of GPUs and other quantizations.")
    ] = False,
) -> None:
    """Say whether each model fits, and how it would be built."""
    import json
    import sys

    from trtbake.plan import report, survey
    from trtbake.progress import say
    from trtbake.recipe.catalogue import Faulty
    from trtbake.recipe.project import resolvers_past_faults

    try:
        chosen = resolvers_past_faults(context.obj, names, gpu)
    except Refused as error:
        if as_json:
            print(json.dumps(report.refusal_json(error, with_alternatives=alternatives), indent=2))
        raise
    outcomes = survey.plan_all(chosen, gpu)
    if as_json:
        print(json.dumps(report.survey_json(outcomes, with_alternatives=alternatives), indent=2))
    else:
        from trtbake.plan.display import show

        show(outcomes, with_alternatives=alternatives)
    if as_json or not sys.stdout.isatty():
        # Every command reports a fault of the file on standard error.
        for problem in (problem for entry in chosen if isinstance(entry, Faulty) for problem in entry.problems):
            say(problem)
    raise Exit(max(map(survey.exit_code, outcomes), default=0))
