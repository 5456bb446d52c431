"""The one way from a request's guide to the engine."""

import json
import re
from typing import Any, Literal

from trtbake_server.gateway.errors import unsupported
from trtbake_server.gateway.generation import Setting
from trtbake_server.manifest import Manifest

NO_GUIDANCE = "this image has no guided decoding. Leave it out, or build the image with `triton` 25.08 or later."


def guide_settings(
    kind: Literal["json_schema", "regex", "choice"], definition: Any, *, param: str, manifest: Manifest
) -> dict[str, Setting]:
    if not manifest.guided_decoding:
        raise unsupported(param, NO_GUIDANCE)
    if kind == "json_schema":
        return {"guided_decoding_guide_type": kind, "guided_decoding_guide": json.dumps(definition)}
    pattern = definition if kind == "regex" else "|".join(map(re.escape, definition))
    return {"guided_decoding_guide_type": "regex", "guided_decoding_guide": pattern}
