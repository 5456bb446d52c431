"""Check an environment variable before it is written into an image or a deployment file, where anyone can read it."""

import re

from trtbake.diagnostics.secrets import SECRET_NAME, SUSPECT_FORMS, SUSPECT_PLACES
from trtbake.errors import Refused
from trtbake_server.settings import KINDS, PREFIX

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Such a variable holds either a secret or the path of one, as OTEL_EXPORTER_OTLP_CLIENT_KEY does.
SECRET_OR_PATH_NAME = re.compile(r"(^|_)((API)?KEYS?|PASS(WD|PHRASE)?|PAT|AUTH|CREDENTIALS?)$")
SWITCHES = ("0", "1", "true", "false", "yes", "no", "on", "off")
SECRET_TEXTS = (
    *SUSPECT_FORMS,
    *(f"(?i){place}" for place in SUSPECT_PLACES),
    r"(?i)(api[-_]?key|token|secret|password)=[^\s,;]{6,}",
    r"\bsk-[\w-]{32,}",
)


def holds_secret(text: str) -> bool:
    """By its form alone, so that every machine gives the same answer."""
    return any(re.search(form, text) for form in SECRET_TEXTS)


def _is_named_as_secret(name: str, value: str) -> bool:
    if name == f"{PREFIX}API_KEY":
        return True
    if not value or value.lower() in SWITCHES:  # As for HF_HUB_DISABLE_IMPLICIT_TOKEN.
        return False
    if name == f"{PREFIX}API_KEY_FILE":
        return not value.startswith("/")
    return bool(SECRET_NAME.search(name) or (SECRET_OR_PATH_NAME.search(name) and not value.startswith("/")))


def _check_server_setting(name: str, value: str) -> None:
    setting = name.removeprefix(PREFIX).lower()
    # Only the machine that runs the image can look up a host's name.
    if name != f"{PREFIX}{setting.upper()}" or setting not in KINDS or setting == "host" or not value:
        return
    kind = KINDS[setting]
    try:
        is_valid = kind.allows(kind.convert(value))
    except (ValueError, KeyError):
        is_valid = False
    if not is_valid:
        raise Refused(f"the server would not start with this {name}", f"Set it to {kind.description}.")


def check_variable(name: str, value: str) -> None:
    """Refuse a bad name, what looks like a secret, and a setting that the server refuses. No message has the value."""
    if not NAME.fullmatch(name) or holds_secret(name):
        raise Refused("that is not a variable's name", "Use letters, digits and `_`, with no digit first.")
    if re.search("[\0\ud800-\udfff]", value):
        raise Refused(f"{name} holds a character that no variable can", "Type it again.")
    if holds_secret(value) or _is_named_as_secret(name.upper(), value.strip()):
        raise Refused(
            f"{name} looks like a secret, and anyone could read it there",
            f"Give it to the container at start, from a Secret or an --env-file. {PREFIX}API_KEY_FILE takes the "
            "absolute path of a mounted key.",
        )
    _check_server_setting(name, value.strip())
