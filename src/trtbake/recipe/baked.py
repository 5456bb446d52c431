"""What `env` and `labels` may put into an image. No message has the value, which may be a secret."""

import re
import unicodedata
from difflib import get_close_matches

from trtbake.errors import Refused
from trtbake.recipe.variables import check_variable, holds_secret
from trtbake_server.parts import PLACE_VARIABLE
from trtbake_server.settings import KINDS, PREFIX, Settings

# A Dockerfile's line holds 64 KiB, and one of them has all variables.
LONGEST_VALUE = 4096
LABEL_NAME = re.compile(r"[A-Za-z0-9][\w./-]*", re.ASCII)

_AT_START = "Give it to the container at start."
# The reason and the fix.
UNBAKEABLE = {
    **dict.fromkeys(
        ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME"),
        ("would replace the base image's own, by which the server is found", "Extend it in a `runtime_base_image`."),
    ),
    **dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_OFFLINE", f"{PREFIX}MODEL_PATH"),
        ("is set by the server itself", "Remove it."),
    ),
    **dict.fromkeys(
        (f"{PREFIX}HOST", *(f"{PREFIX}{name.upper()}_PORT" for name in Settings().ports)),
        ("would move the server from where `verify` and the deployment files look for it", _AT_START),
    ),
    f"{PREFIX}API_KEY_FILE": (
        "names a file that the image lacks, so it could neither start nor be verified without a mount",
        "Give it to the container at start, as the API key options of `deploy` do.",
    ),
}
SERVER_VARIABLES = sorted({PLACE_VARIABLE, *(f"{PREFIX}{name.upper()}" for name in KINDS)} - UNBAKEABLE.keys())

_OCI = "org.opencontainers.image"
_ANOTHER_NAME = "Choose another name, such as com.example.team."
OWN_LABELS = {
    **dict.fromkeys(
        (f"{_OCI}.{name}" for name in ("title", "description", "version", "base.name", "base.digest")), _ANOTHER_NAME
    ),
    f"{_OCI}.licenses": "Use the key `license`.",
    f"{_OCI}.source": "It names the catalogue's repository. Set TRTBAKE_SOURCE_URL for another.",
}


def text_of(value: str) -> str:
    """Without the line break that ends a YAML block."""
    return value.rstrip("\n")


def _check_text(value: str) -> None:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in value.replace("\t", "")):
        reason = "holds a line break or a control character, which a Dockerfile can't state"
        raise Refused(reason, "Write it on one line. YAML's `>` joins several.")
    if len(value.encode()) > LONGEST_VALUE:
        raise Refused(f"is longer than {LONGEST_VALUE} bytes", "Put it in a file of a `runtime_base_image`.")


def check_env(name: str, value: str) -> None:
    check_variable(name, value)
    if name in UNBAKEABLE:
        raise Refused(*UNBAKEABLE[name])
    if name.upper().startswith(PREFIX) and name not in SERVER_VARIABLES:
        close = get_close_matches(name.upper(), SERVER_VARIABLES, n=1, cutoff=0.8)
        fix = f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(SERVER_VARIABLES)}."
        raise Refused("the server reads no such variable", fix)
    _check_text(value)


def check_label(name: str, value: str) -> None:
    if not LABEL_NAME.fullmatch(name) or holds_secret(name):
        raise Refused("that is not a label's name", "Use letters and digits, with `.`, `-`, `_` or `/` between them.")
    if name.lower() in OWN_LABELS or f"{name.lower()}.".startswith("dev.trtbake."):
        raise Refused("is one of trtbake's own labels", OWN_LABELS.get(name.lower(), _ANOTHER_NAME))
    if holds_secret(value):
        raise Refused("looks like a secret, and anyone could read it there", "Remove it.")
    _check_text(value)
