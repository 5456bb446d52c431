"""Search an image for this machine's secrets, and for anything that has the form of a token."""

import re
from collections.abc import Iterator, Mapping

from trtbake.diagnostics.secrets import TOKEN_FORMS, known_secrets
from trtbake.serve.verify.report import Failed
from trtbake.serve.verify.start import Running

FORMS = {
    **TOKEN_FORMS,
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
    "a URL with a password": r"://[\w.%+-]+:[\w.%+~=!-]{6,}@[\w-]",
    "a Docker login": r'"(?:auth|identitytoken)": *"[\w+/=.-]{12,}"',
}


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
