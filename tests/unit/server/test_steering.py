"""What the CPU engine does beyond CTranslate2's own options, against the same done by hand on whole forward passes."""

import json
import re
from collections import Counter
from dataclasses import replace

import jsonschema
import numpy
import pytest
from tokenizers import Tokenizer

from lab.tiny_model import CONFIG, tiny_model
from trtbake.compiler.cpu_convert import convert
from trtbake_server.cpu.engine import CpuGenerator
from trtbake_server.cpu.guide import GrammarGuide, grammar_of
from trtbake_server.cpu.scores import Scores
from trtbake_server.cpu.steering import Steering
from trtbake_server.models.generation import Generation

PROMPT, SIZE, END = [40, 41, 42, 40], CONFIG["vocab_size"], CONFIG["eos_token_id"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    convert(folder := tiny_model(tmp_path_factory.mktemp("model")), folder / "engine", "float32")
    return folder


@pytest.fixture(scope="module")
def engine(folder):
    return CpuGenerator(str(folder / "engine"), concurrency=1)


def answer(engine, asked, watcher=None):
    return engine.generate(asked, lambda token: True, watcher)


@pytest.mark.parametrize("ignored", [0, len(PROMPT)])
def test_the_bias_and_the_penalties_change_each_greedy_choice(engine, ignored):
    (bias := numpy.zeros(SIZE, numpy.float32))[[40, 7]] = 9
    tokens = []
    for _ in range(20):
        logits = engine.logits([*PROMPT, *tokens])[-1] + bias
        for token, count in Counter([*PROMPT[ignored:], *tokens]).items():
            logits[token] -= 1 + 1.5 * count
        tokens.append(int(logits.argmax()))
    penalties = {"presence_penalty": 1, "frequency_penalty": 1.5, "prompt_ignore_length": ignored}
    assert answer(engine, Generation(PROMPT, 20, bias=bias, **penalties)) == tokens
    assert tokens != answer(engine, Generation(PROMPT, 20, bias=bias))


def test_watching_changes_no_answer_and_shows_the_models_own_logits(engine):
    plain = answer(engine, Generation(PROMPT, 12))
    restraints = {"repetition_penalty": 1.5, "bad_words": [plain[1:3]], "end_id": plain[0], "min_tokens": 5}
    for asked in (Generation(PROMPT, 12, **restraints), Generation(PROMPT, 12, temperature=0.7, top_p=0.9, seed=3)):
        scores = Scores("output", 2)
        tokens = answer(engine, asked, lambda token, logits, changed, scores=scores: scores.add(token, logits))
        assert tokens == answer(engine, asked) != plain
        rows = engine.logits([*PROMPT, *tokens])[len(PROMPT) - 1 : -1]
        rows = rows - numpy.log(numpy.exp(rows).sum(1, keepdims=True))
        found = scores.take()
        assert found["output_log_probs"][0, 0] == pytest.approx(rows[range(len(tokens)), tokens], abs=1e-3)
        assert found["output_top_ids"][0].tolist() == numpy.argsort(-rows)[:, :2].tolist()


def test_kept_and_redrawn_tokens_together_have_the_wanted_distribution():
    logits, bias = numpy.log(numpy.float32([0.5, 0.3, 0.2])), numpy.float32([-100, 0, numpy.log(3)])
    asked = Generation([0], 1, top_p=1, bias=bias)
    drawn = numpy.random.default_rng(0).choice(3, 3000, p=[0.5, 0.3, 0.2])
    chosen = [Steering(replace(asked, seed=seed), None).choose(logits, token) for seed, token in enumerate(drawn)]
    assert numpy.bincount(chosen) / 3000 == pytest.approx([0, 1 / 3, 2 / 3], abs=0.03)
    # Each change costs a pass over the prompt, so only the banned token is changed.
    assert all(new == old for new, old in zip(chosen, drawn, strict=True) if old)


def guided(engine, folder, kind, guide, **more):
    path = str(folder / "tokenizer.json")
    follower = GrammarGuide(grammar_of(kind, guide), path, end_id=END, vocabulary=SIZE)
    return Tokenizer.from_file(path).decode(answer(engine, Generation(PROMPT, 200, END, guide=follower, **more)))


@pytest.mark.parametrize("sampling", [{}, {"top_p": 1, "seed": 1}])
def test_a_model_of_noise_follows_a_guide_and_then_ends(engine, folder, sampling):
    items = {"type": "array", "items": {"type": "integer", "minimum": 3, "maximum": 70}, "minItems": 2, "maxItems": 3}
    properties = {"name": {"type": "string", "maxLength": 5}, "sizes": items, "unit": {"enum": ["°C", "°F"]}}
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    jsonschema.validate(json.loads(guided(engine, folder, "json_schema", json.dumps(schema), **sampling)), schema)
    assert re.fullmatch(r"[a-f]{3}-(yes|no)", guided(engine, folder, "regex", r"[a-f]{3}-(yes|no)", **sampling))


def test_a_guide_that_needs_a_bad_word_is_an_error(engine, folder):
    banned = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("b")
    with pytest.raises(ValueError, match="leave out its bad words"):
        guided(engine, folder, "regex", "ab", bad_words=[[banned]])
