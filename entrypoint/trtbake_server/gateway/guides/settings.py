"""The one way from a request's guide to the engine."""

import json
import re
import textwrap
from typing import Any, Literal

from trtbake_server.gateway.errors import invalid, unsupported
from trtbake_server.gateway.generation import Setting
from trtbake_server.gateway.guides.budget import BadGuide, BeyondEngine, Budget
from trtbake_server.gateway.guides.regex import rewritten_regex
from trtbake_server.gateway.guides.schema import rewritten_schema
from trtbake_server.manifest import Manifest

Kind = Literal["json_schema", "regex", "choice"]

NO_GUIDANCE = "this image has no guided decoding. Leave it out, or build the image with `triton` 25.08 or later."


def guide_settings(kind: Kind, definition: Any, *, param: str, manifest: Manifest) -> dict[str, Setting]:
    if not manifest.guided_decoding:
        raise unsupported(param, NO_GUIDANCE)
    guide_type, budget = "regex" if kind == "choice" else kind, Budget(for_xgrammar=manifest.toolchain != "cpu")
    try:
        guide = _rewritten(kind, definition, budget)
        if not budget.for_xgrammar:
            _try_on_llguidance(guide_type, guide)
    except BadGuide as fault:
        pointer = "".join(f"/{ascii(str(key)[:60])[1:-1]}" for key in fault.place)
        refusal = unsupported if isinstance(fault, BeyondEngine) else invalid
        raise refusal(param, f"at #{pointer}, {fault}" if pointer else str(fault)) from None
    return {"guided_decoding_guide_type": guide_type, "guided_decoding_guide": guide}


def _rewritten(kind: Kind, definition: Any, budget: Budget) -> str:
    if kind == "json_schema":
        return json.dumps(rewritten_schema(definition, budget))
    if kind == "regex":
        return rewritten_regex(definition, (), budget)
    if not definition:
        raise BadGuide((), "give at least one choice.")
    budget.spend((), pieces=len(definition))
    budget.spend((), characters=sum(map(len, definition)))
    # It has been paid for, and escaping makes it longer.
    pattern = "|".join(map(re.escape, definition))
    return rewritten_regex(pattern, (), Budget(budget.for_xgrammar, characters=-len(pattern)))


def _try_on_llguidance(guide_type: str, guide: str) -> None:
    # Only a CPU image has that library.
    from trtbake_server.cpu.guide import grammar_of

    try:
        grammar_of(guide_type, guide)
    except ValueError as error:
        raise BeyondEngine(
            (), f"the engine says: {textwrap.shorten(str(error), 200)}. Loosen or simplify it."
        ) from None
