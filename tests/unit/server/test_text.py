"""Prompts against transformers, and decoding against the tokenizer, for a byte-level and a SentencePiece model."""

import io
import json

import pytest
import sentencepiece
from huggingface_hub import snapshot_download
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, LlamaTokenizer

from lab.project import SMOLLM2
from lab.tiny_model import CHAT_TEMPLATE
from lab.tools import CHECKOUT
from trtbake_server.gateway.decoding import Decoder, Pieces
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.vocabulary import Vocabulary

TEXT = "Family 👨‍👩‍👧 🇩🇰, 你好，世界! naïve  two spaces\n\tand a real \ufffd mark"  # noqa: RUF001
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": TEXT},
    {"role": "assistant", "content": " Yes "},
    {"role": "user", "content": "<b>&"},
]
TOOLS = [
    {"type": "function", "function": {"name": "天气", "description": "<in> 'words'", "parameters": {"z": 1, "a": 2}}}
]
EVERY_HELPER = """{{ bos_token }}{{ strftime_now('%Y') }}
{% if tools is not none %}{{ tools | tojson(indent=2) }}{% endif %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    [{{ message.role }}] {% generation %}{{ message.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}"""


def sentencepiece_tokenizer():
    """Llama 2's kind: spaces belong to the next word, and unknown characters fall back to bytes."""
    model, lines = io.BytesIO(), (CHECKOUT / "pyproject.toml").read_text().splitlines()
    options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 500, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = {trained.id_to_piece(number): number for number in range(trained.vocab_size())}
    halves = [(piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    return LlamaTokenizer(vocab=ids, merges=merges, add_bos_token=True, chat_template=CHAT_TEMPLATE)


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    if request.param == "byte-level":
        snapshot_download(SMOLLM2, allow_patterns=["tokenizer*.json", "*config.json"], local_dir=folder)
    else:
        sentencepiece_tokenizer().save_pretrained(folder)
    return Vocabulary(folder), AutoTokenizer.from_pretrained(folder)


def decoded(vocabulary, tokens, *, continues_text):
    decoder = Decoder(Pieces(vocabulary.tokenizer), continues_text=continues_text, visible={})
    return [*map(decoder.add, tokens), decoder.flush()]


def test_prompt_tokens_equal_those_of_transformers(pair):
    ours, theirs = pair
    expected = theirs.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert ours.encode(ours.template.render(CHAT)) == expected
    assert ours.encode_prompt(TEXT) == theirs.encode(TEXT)


@given(st.one_of(st.just(TEXT), st.text(st.sampled_from(TEXT))))
def test_joined_pieces_equal_the_whole_text(pair, text):
    tokens = pair[0].encode(text)
    assert "".join(decoded(pair[0], tokens, continues_text=False)) == pair[1].decode(tokens)


def test_a_continuation_keeps_its_first_space_and_no_piece_has_half_a_character(pair):
    tokens = pair[0].encode("a name 你好👋")[len(pair[0].encode("a")) :]
    pieces = decoded(pair[0], tokens, continues_text=True)
    assert "".join(pieces) == " name 你好👋"
    assert "".join(decoded(pair[0], tokens[:-1], continues_text=True)).rstrip("\ufffd") == " name 你好"


@pytest.mark.parametrize("phrase", [TEXT, "a b ", "the ", " 1", " " * 40 + "x", "=" * 99, "\n \n"])
def test_a_long_text_that_just_fits_is_never_refused_early(pair, phrase):
    text = phrase * (50_000 // len(phrase))
    assert pair[0].join_within([text], len(pair[0].encode(text)), "prompt") == text


def edit_settings(folder, **changes):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("place", ["settings", "named", "jinja", "extra jinja"])
def test_the_template_is_found_and_rendered_as_transformers_does(folder, place):
    if place == "settings":
        edit_settings(folder, chat_template=EVERY_HELPER)
    elif place == "named":
        named = [{"name": "default", "template": CHAT_TEMPLATE}, {"name": "tool_use", "template": EVERY_HELPER}]
        edit_settings(folder, chat_template=named)
    else:
        (folder / "chat_template.jinja").write_text(EVERY_HELPER if place == "jinja" else CHAT_TEMPLATE)
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text(EVERY_HELPER)
    ours, theirs = Vocabulary(folder), AutoTokenizer.from_pretrained(folder)
    for tools in (None, TOOLS):
        expected = theirs.apply_chat_template(CHAT, tools=tools, add_generation_prompt=True)["input_ids"]
        assert ours.encode(ours.template.render(CHAT, tools)) == expected
        assert expected.count(256) == 1


def test_a_prompt_has_one_bos_whether_or_not_the_text_has_it(folder):
    assert Vocabulary(folder).encode_prompt("a") == Vocabulary(folder).encode_prompt("<s>a") == [256, 64]
    edit_settings(folder, add_bos_token=False)
    assert Vocabulary(folder).encode_prompt("a") == [64]


def test_a_token_that_ends_turns_only_in_the_template_is_an_end_token(folder):
    added = {"258": {"content": "<end>", "special": True}}
    edit_settings(folder, added_tokens_decoder=added, chat_template=CHAT_TEMPLATE.replace("{{ eos_token }}", "<end>"))
    assert Vocabulary(folder).end_tokens == [257, 258]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "not valid Jinja"),
    ],
)
def test_a_template_runs_in_a_sandbox_and_its_errors_reach_the_client(folder, source, words):
    edit_settings(folder, chat_template=source)
    with pytest.raises(ApiError, match=words):
        Vocabulary(folder).template.render(CHAT)


def test_a_processors_template_that_takes_only_parts_gets_them(folder):
    source = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}<end>{% endfor %}"
    edit_settings(folder, chat_template=None, added_tokens_decoder={"258": {"content": "<end>", "special": True}})
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": source}))
    vocabulary = Vocabulary(folder)
    assert (vocabulary.template.render(CHAT[2:]), vocabulary.end_tokens) == (" Yes <end><b>&<end>", [257, 258])


def test_a_multimodal_model_has_its_size_and_end_tokens_in_the_text_config(folder):
    (folder / "config.json").write_text(json.dumps({"text_config": {"vocab_size": 272, "eos_token_id": [257, 270]}}))
    assert (Vocabulary(folder).size, Vocabulary(folder).end_tokens) == (272, [257, 270])
