"""The parts of verification that need no server."""

import pytest

from trtbake.serve.client import Answer
from trtbake.serve.verify import secrets
from trtbake.serve.verify.text_checks import degeneracy


@pytest.mark.parametrize(
    ("text", "tokens", "reason"),
    [
        (" a fisherman named Old Tom.", range(7), None),
        (" 一位老渔夫\ufffd", range(7), None),
        ("!!!!!!!!", [0] * 8, "has no word"),
        ("", [], "has no word"),
        (" the of" * 16, [1, 2] * 16, "repeats the same few tokens"),
        ("a\ufffd\x00b\ufffd", range(5), "is full of broken characters"),
    ],
)
def test_degenerate_text(text, tokens, reason):
    assert degeneracy(Answer(text, list(tokens))) == reason


def test_a_secret_of_this_machine_is_found_and_never_repeated(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "of-no-known-form")
    monkeypatch.setenv("SHORT_TOKEN", "true")
    texts = {"a": "key = of-no-known-form", "b": "true, hf_hub, https://host:8000/a@b", "c": "https://me:hunter22@host"}
    found = list(secrets.findings(texts, secrets.known_secrets()))
    assert found == ["the value of DEPLOY_TOKEN is in a", "a URL with a password is in c"]
