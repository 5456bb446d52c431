"""Search an image for this machine's secrets, and for anything that has the form of a token."""

import os
import re
from collections.abc import Iterator, Mapping

from trtbake.serve.verify.report import Failed
from trtbake.serve.verify.start import Running

FORMS = {
    "a Hugging Face token": r"hf_[A-Za-z0-9]{30,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}",
    "an NVIDIA API key": r"nvapi-[\w-]{40,}",
    "an AWS access key": r"AKIA[A-Z0-9]{16}\b",
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
    "a URL with a password": r"://[\w.%+-]+:[\w.%+~=!-]{6,}@[\w-]",
    "a Docker login": r'"(?:auth|identitytoken)": *"[\w+/=.-]{12,}"',
}
SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)$")
# Shorter values, such as `true`, would be found by chance.
SHORTEST_SECRET = 12


def known_secrets() -> dict[str, str]:
    """By what a message may call them."""
    from huggingface_hub import get_token

    found = {f"the value of {name}": value for name, value in os.environ.items() if SECRET_NAME.search(name)}
    found["this machine's Hugging Face token"] = get_token() or ""
    return {name: value for name, value in found.items() if len(value) >= SHORTEST_SECRET}


def findings(texts: Mapping[str, str], known: Mapping[str, str]) -> Iterator[str]:
    """What is where, and never the secret itself: a report is published."""
    for place, text in texts.items():
        kinds = [name for name, value in known.items() if value in text]
        kinds += [kind for kind, form in FORMS.items() if re.search(form, text)]
        if kinds:
            yield f"{kinds[0]} is in {place}"


def no_secrets(running: Running) -> str:
    # The files come here, so that no secret of this machine enters the container.
    files = running.ask_agent("texts")
    texts = {"the image's variables, labels or history": running.configuration, **files}
    if found := list(findings(texts, known_secrets())):
        raise Failed(f"{'; '.join(found)}. Remove it, and revoke it if the image was ever shared")
    return f"none in the variables, labels, history and {len(files)} files"
