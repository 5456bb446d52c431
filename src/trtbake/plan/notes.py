"""What a report says about an entry and its plan."""

from trtbake.diagnostics.journal import journal
from trtbake.plan.plan import Plan
from trtbake.recipe.catalogue import Recipe


def note_entry(recipe: Recipe) -> None:
    """From here on, logs and failures belong to this entry."""
    journal.entry = recipe.name
    journal.note("entry", lambda: {recipe.name: recipe.settings.model_dump(mode="json", exclude_defaults=True)})


def note_plan(plan: Plan) -> None:
    from trtbake.plan.report import outcome_json

    model = plan.target.model
    note_entry(plan.target.recipe)
    journal.note("plan", lambda: {**outcome_json(plan), "base": plan.base_identity})
    journal.note("model", lambda: {**model.snapshot.model_dump(exclude_none=True), "config": model.config})
