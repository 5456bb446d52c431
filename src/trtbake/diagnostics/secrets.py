"""This machine's secrets, and the forms by which those of others can be told."""

import base64
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

TOKEN_FORMS = {
    "a Hugging Face token": r"hf_[A-Za-z0-9]{30,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}",
    "an NVIDIA API key": r"nvapi-[\w-]{40,}",
    "an AWS access key": r"AKIA[A-Z0-9]{16}\b",
}
SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)$")
# Shorter values, such as `true`, would be found by chance.
SHORTEST_SECRET = 12

# A false alarm refuses an image, but costs a log only one word. So redacting goes by weaker signs as well.
REDACTED = "[redacted]"
SUSPECT_NAME = re.compile(r"(TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|KEYS?|_PAT|_AUTH|CREDENTIALS?)(_|$)", re.IGNORECASE)
SHORTEST_SUSPECT = 6
SUSPECT_FORMS = (
    *TOKEN_FORMS.values(),
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",  # A JSON Web Token.
    r"(?<=PRIVATE KEY-----)[\w\s+/=\\]{40,}",
    r"(?<=://)[^\s/\"]+(?=@)",
)
# What follows the first group is the secret.
SUSPECT_PLACES = (
    r"([?&][\w.-]{0,40}(?:signature|sig|token|credential|policy|key|secret|password|hmac|jwt)=)[^\s&\"']+",
    r"(authorization[\"']?\s?[:=]\s?[\"']?(?:bearer |basic )?)[^\s\"']+",
    r"(\"(?:auth|identitytoken|registrytoken|password|access_?token|refresh_?token)\": *\")[^\"]+",
)


@dataclass(frozen=True)
class LoginFile:
    path: Path
    program: Literal["docker", "podman"]


def login_files() -> Iterator[LoginFile]:
    from docker.utils.config import find_config_file

    variable, user = os.environ.get, os.getuid()
    if named := variable("REGISTRY_AUTH_FILE"):
        yield LoginFile(Path(named), "podman")
    if dockers := find_config_file():
        yield LoginFile(Path(str(dockers)), "docker")
    if runtime := variable("XDG_RUNTIME_DIR"):
        folders = [f"{runtime}/containers"]
    else:
        # Podman without root gives the variable this first value by itself.
        folders = [f"/run/user/{user}/containers", f"/run/containers/{user}"]
    folders.append(f"{variable('XDG_CONFIG_HOME') or Path.home() / '.config'}/containers")
    yield from (LoginFile(Path(folder, "auth.json"), "podman") for folder in folders)


def _text_of(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace").strip() if Path(path).is_file() else ""
    except OSError:
        return ""


def known_secrets() -> dict[str, str]:
    """By what a message may call them."""
    from huggingface_hub import constants

    found = {f"the value of {name}": value.strip() for name, value in os.environ.items() if SECRET_NAME.search(name)}
    found["this machine's Hugging Face token"] = _text_of(constants.HF_TOKEN_PATH)
    return {name: value for name, value in found.items() if len(value) >= SHORTEST_SECRET}


def _in_variables() -> Iterator[str]:
    for name, value in os.environ.items():
        if SUSPECT_NAME.search(name):
            # A path is no secret, but its file may be one.
            yield from (_text_of(value) if os.path.exists(value) else value).splitlines()  # noqa: PTH110
        elif "://" in value or name.upper().endswith("PROXY"):
            for login, password in re.findall(r"(?<!\S)(?:\w+://)?([^\s:/]*:(?!//)(\S+))@(?!sha256:)", value):
                yield from (login, password, unquote(password))


def _in_hub_files() -> Iterator[str]:
    from huggingface_hub import constants

    yield _text_of(constants.HF_TOKEN_PATH)
    yield from re.findall(r"token *= *(\S+)", _text_of(constants.HF_STORED_TOKENS_PATH))


def _in_login_files() -> Iterator[str]:
    text = "".join(_text_of(file.path) for file in login_files())
    for key, value in re.findall(r'(?i)"(auth|password|\w+token)"\s*:\s*("(?:[^"\\]|\\.)*")', text):
        with suppress(ValueError):
            yield (secret := json.loads(value))
            if key.lower() == "auth":
                yield base64.b64decode(f"{secret}==").decode().partition(":")[2]


def redactor() -> Callable[[str], str]:
    """A function that takes out of a text all that may be a secret."""
    values = {value.strip() for value in (*_in_variables(), *_in_hub_files(), *_in_login_files())}
    spellings = {
        spelling
        for value in values
        if len(value) >= SHORTEST_SUSPECT
        for spelling in (value, quote(value, safe="", errors="replace"), json.dumps(value)[1:-1])
    }
    # The longest first, as one may be the start of another.
    known = sorted(spellings, key=len, reverse=True)
    forms, places = re.compile("|".join(SUSPECT_FORMS)), [re.compile(place, re.IGNORECASE) for place in SUSPECT_PLACES]

    def redact(text: str) -> str:
        for value in known:
            text = text.replace(value, REDACTED)
        for place in places:
            text = place.sub(rf"\1{REDACTED}", text)
        return forms.sub(REDACTED, text)

    return redact
