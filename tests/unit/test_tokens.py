"""Tokens for which the embedding has no row."""

import pytest
from tokenizers import Tokenizer

from lab.model_folders import edit_json, plan_folder, said
from lab.tiny_model import tiny_model
from trtbake.model import tokens

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def model(tmp_path):
    """It has rows for all but `<|user|>` and `<pad>`."""
    folder = tiny_model(tmp_path / "model", vocab_size=258)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|user|>", "<pad>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize(
    "template",
    [
        "<|user|>{{ messages[-1].content }}",
        "{% for m in messages %}{{ '<|' + m.role + '|>' }}{% endfor %}",
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}<|user|>",
        "{% if messages | length > 1 %}{% generation %}<|user|>{% endgeneration %}{% endif %}",
    ],
)
def test_a_token_that_a_chat_is_written_with_is_refused(model, template):
    words = "writes `<|user|>`, with ids beyond the model's `vocab_size` of 258"
    assert words in said(plan_folder(model, chat_template=template), "error")
    (model / "chat_template.jinja").write_text(template, "utf-16")
    assert words in said(plan_folder(model), "error")
    assert plan_folder(model, chat_template="{{ messages[-1].content }}").ok


def test_a_token_that_no_plain_chat_has_only_warns(model):
    outcome = plan_folder(model, chat_template="{% if messages[0].content is not string %}<pad>{% endif %}")
    assert outcome.ok and "`<|user|>`, `<pad>`" in said(outcome, "warning")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"eos_token": {"content": "<pad>"}}, "writes `<pad>`"),
        ({"bos_token": "<pad>", "add_bos_token": True}, "puts `<pad>` into every prompt"),
        ({"added_tokens_decoder": {"260": {"content": "<x>"}}, "chat_template": "<x>"}, "writes `<x>`"),
        ({"chat_template": [{"name": "default", "template": "<pad>"}]}, "writes `<pad>`"),
        ({"chat_template": [1]}, "template can't be read"),
        ({"added_tokens_decoder": {"x": {}}}, "tokenizer_config.json is damaged"),
    ],
)
def test_what_tokenizer_config_says_counts(model, settings, words):
    edit_json(model / "tokenizer_config.json", lambda config: config.update(settings))
    assert words in said(plan_folder(model), "error")


@pytest.mark.parametrize(("rows", "words"), [(200, "ids go up to 255"), (256, "puts `<s>` into every prompt")])
def test_the_tokenizer_of_a_larger_model(tmp_path, rows, words):
    assert words in said(plan_folder(tiny_model(tmp_path, vocab_size=rows)), "error")


def test_a_template_that_is_not_jinja_warns_unless_it_is_replaced(tmp_path):
    (tiny_model(tmp_path) / "chat_template.jinja").write_text("{% for message in messages %}")
    assert "not valid Jinja (line 1" in said(plan_folder(tmp_path), "warning")
    assert plan_folder(tmp_path, chat_template="{{ messages[0].content }}").problems == ()


def test_an_unchanged_tokenizer_is_parsed_once_and_a_damaged_note_is_made_again(model, cache, monkeypatch):
    calls, parse = [], tokens.stray_tokens
    monkeypatch.setattr(tokens, "stray_tokens", lambda *arguments: calls.append(1) or parse(*arguments))
    first = plan_folder(model).problems
    assert (plan_folder(model).problems, len(calls)) == (first, 1)
    (note,) = [path for path in (cache / "hashes").iterdir() if "<pad>" in path.read_text()]
    note.write_text(note.read_text().replace("<pad>", "<bad>"))
    assert (plan_folder(model).problems, len(calls)) == (first, 2)
