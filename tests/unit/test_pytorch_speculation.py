"""Speculation on the PyTorch backend: its arguments, its memory, what is refused, and the draft's files."""

import json
from dataclasses import replace

import pytest

from lab.planning import errors_of, llm_arguments_of, model_of, published, recipe_of, with_config
from lab.pytorch_drafts import draft_of, head_config, pytorch_plan
from lab.tiny_model import CONFIG, family, tiny_model
from trtbake.compiler.program import checkpoint
from trtbake.model.headers import Tensor
from trtbake.model.shape import read_shape
from trtbake.model.weights import Weights
from trtbake.plan.planner import make_plans
from trtbake_server.models.generation import Generation
from trtbake_server.pytorch.sampling import lacked_features

LLAMA, NANO = published("Llama-3.1-8B-Instruct"), published("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16")
DEEPSEEK = with_config(published("DeepSeek-V3"), num_nextn_predict_layers=1)
WINDOWED = with_config(LLAMA, **family("MistralForCausalLM", "mistral"), rope_scaling=None, sliding_window=1024)
SMALL = with_config(LLAMA, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, hidden_size=512)
SMALL = with_config(SMALL, head_dim=None, max_position_embeddings=4096)["config.json"]
HEAD = head_config(read_shape(LLAMA["config.json"]))
DRAFT, EAGLE3 = ({"method": method, "source": "org/draft"} for method in ("draft", "eagle3"))
EIGHT_H200 = {"gpu": "h200", "tensor_parallel": 8}
FOLDER = {"speculative_model_dir": "/opt/trtbake/engine/draft"}


@pytest.mark.parametrize(
    ("documents", "settings", "config", "is_greedy"),
    [
        (
            LLAMA,
            {"speculation": "ngram"},
            {"class": "NGramDecodingConfig", "max_draft_len": 4, "max_matching_ngram_size": 3, "is_public_pool": False},
            False,
        ),
        (
            LLAMA,
            {"speculation": DRAFT | {"tokens": 2}, "draft": draft_of(SMALL)},
            {"class": "DraftTargetDecodingConfig", "max_draft_len": 2, **FOLDER},
            False,
        ),
        (
            LLAMA,
            {"speculation": EAGLE3, "draft": draft_of(HEAD)},
            {"class": "EagleDecodingConfig", "max_draft_len": 3, **FOLDER},
            True,
        ),
        (
            DEEPSEEK,
            {"speculation": "mtp", **EIGHT_H200},
            {"class": "MTPDecodingConfig", "num_nextn_predict_layers": 1},
            True,
        ),
    ],
    ids=["ngram", "draft", "eagle3", "mtp"],
)
def test_each_method_gets_its_config_and_records_what_it_lacks(documents, settings, config, is_greedy):
    arguments = llm_arguments_of(plan := pytorch_plan(documents, **settings))
    assert arguments["speculative_config"] == config
    assert (arguments["sampler_type"], arguments["disable_overlap_scheduler"]) == ("auto", not is_greedy)
    lacks = plan.accepted.speculation.lacks
    assert ("sampling" in lacks) == is_greedy and {"penalties", "seed", "logprobs"} <= {*lacks}
    assert json.loads(plan.accepted.triton_parameters["speculation_lacks"]) == lacks


@pytest.mark.parametrize(
    ("documents", "settings", "reason"),
    [
        (LLAMA, {"speculation": "lookahead"}, "`lookahead` is for engines"),
        (LLAMA, {"speculation": "draft"}, "`draft` needs a model that guesses"),
        (LLAMA, {"speculation": DRAFT | {"method": "ngram"}, "draft": draft_of(SMALL)}, "takes no second model"),
        (LLAMA, {"speculation": "mtp"}, "`mtp` is not offered for LlamaForCausalLM"),
        (LLAMA, {"speculation": "ngram", "pipeline_parallel": 2}, "can't be combined with `pipeline_parallel`"),
        (LLAMA, {"speculation": {"method": "ngram", "tokens": 17}}, "more than the 16"),
        (LLAMA, {"speculation": "ngram", "max_batch_size": 64, "max_num_tokens": 256}, "makes each take 5"),
        (with_config(LLAMA, head_dim=104), {"speculation": "ngram"}, "no attention kernel checks guesses"),
        (NANO, {"speculation": "ngram", "gpu": "h200"}, "not offered for NemotronHForCausalLM"),
        (WINDOWED, {"speculation": "ngram"}, "past the model's sliding window of 1,024"),
        (with_config(DEEPSEEK, num_nextn_predict_layers=None), {"speculation": "mtp", **EIGHT_H200}, "has no `num_"),
    ],
)
def test_what_upstream_cannot_combine_is_refused_with_a_change_that_works(documents, settings, reason):
    (error,) = errors_of(pytorch_plan(documents, **settings))
    assert reason in error.reason and error.change


@pytest.mark.parametrize(
    ("speculation", "draft", "settings", "reason"),
    [
        (DRAFT, draft_of(SMALL | {"vocab_size": 32000}), {}, "vocabulary has 32000 tokens, and the model's 128256"),
        (DRAFT, draft_of(HEAD), {}, "this is an EAGLE3 head"),
        (DRAFT, draft_of(SMALL | {"quantization_config": {"quant_method": "awq"}}), {}, "is quantized"),
        (DRAFT, draft_of(SMALL, ["config.json", "tokenizer.json"]), {}, "has no weights"),
        (DRAFT, draft_of(NANO["config.json"]), {}, "can't be a draft"),
        (DRAFT, draft_of(SMALL), {"max_seq_len": 8192}, "context ends at 4096"),
        (DRAFT, draft_of(SMALL), {"tensor_parallel": 8}, "don't divide by 8"),
        (EAGLE3, draft_of(SMALL), {}, "this is no EAGLE3 head"),
        (EAGLE3, draft_of(HEAD | {"vocab_size": 151936}), {}, "vocabulary has 151936 tokens"),
        (EAGLE3, draft_of(HEAD | {"hidden_size": 8192}), {}, "reads states of width 8192"),
        (EAGLE3, draft_of(HEAD | {"num_key_value_heads": 32}), {}, "keys are wider"),
    ],
)
def test_a_draft_that_does_not_suit_the_model_is_refused(speculation, draft, settings, reason):
    (error,) = errors_of(pytorch_plan(LLAMA, draft, speculation=speculation, **settings))
    assert error.field == "speculation.source" and reason in error.reason


def test_token_ids_are_compared_where_the_sizes_agree_but_added_tokens_may_differ(project):
    tiny_model(project.folder / "model", says="Yes")
    tokenizer = tiny_model(project.folder / "draft", says="No", num_hidden_layers=1) / "tokenizer.json"
    speculation = {"method": "draft", "source": "./draft"}
    project.write({"m": {"source": "./model", "backend": "pytorch", "gpu": "h100", "speculation": speculation}})
    project.run("plan")
    vocabulary = (document := json.loads(tokenizer.read_text()))["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    tokenizer.write_text(json.dumps(document))
    refused = project.run("plan", expect=2)
    assert "token 64 is 'b' there, and 'a' in the model" in refused.stdout + refused.stderr


def test_a_draft_costs_its_weights_its_cache_and_its_context_and_is_in_the_key():
    plain = pytorch_plan(LLAMA, max_seq_len=4096).accepted
    plan = pytorch_plan(LLAMA, draft_of(SMALL), speculation=DRAFT)
    design, size = plan.accepted, 2 * read_shape(SMALL).parameters
    assert design.memory.weights - plain.memory.weights == pytest.approx(size, rel=0.001)
    assert design.shards.sizes == (*plain.shards.sizes, size)
    # Keys and values of two heads of 128 in two layers.
    assert design.memory.kv_bytes_per_token_all_ranks - plain.memory.kv_bytes_per_token_all_ranks == 2 * 2 * 128 * 2 * 2
    assert design.limits.max_seq_len == 4096
    retrained = draft_of(SMALL, ["config.json", "model.safetensors"], version="1")
    assert pytorch_plan(LLAMA, retrained, speculation=DRAFT).engine_key != plan.engine_key


def test_a_head_has_a_layer_of_the_models_cache_for_each_guess():
    plain, with_head = pytorch_plan(LLAMA).accepted, pytorch_plan(LLAMA, draft_of(HEAD), speculation=EAGLE3).accepted
    assert with_head.memory.kv_bytes_per_token_all_ranks * 32 == plain.memory.kv_bytes_per_token_all_ranks * 35
    # Its layer with twice the inputs to q, k and v, the matrix that reads three states, and its own vocabulary.
    rows = 2 * (4096 + 2 * 1024) + 4096 + 3 * 16384 + 3 * 4096 + 32000
    assert with_head.memory.weights - plain.memory.weights == pytest.approx(2 * 4096 * rows, rel=0.001)


def test_mtp_counts_the_predicting_layer_and_is_refused_where_that_was_left_out():
    def plan(layers, **settings):
        gigabyte = Tensor(dtype="F8_E4M3", shape=(10**9,), data_offsets=(0, 10**9))
        weights = Weights(files={"model.safetensors": {f"model.layers.{n}.w.weight": gigabyte for n in range(layers)}})
        return make_plans(recipe_of(**EIGHT_H200, **settings), replace(model_of(DEEPSEEK), weights=weights))[0]

    assert plan(62, speculation="mtp").accepted.memory.weights - plan(62).accepted.memory.weights == 10**9 // 8
    assert "saved without them" in errors_of(plan(61, speculation="mtp"))[0].reason


def test_the_draft_is_copied_as_it_is_beside_a_model_that_is_quantized(tmp_path, monkeypatch):
    def export(source, output, *rest):
        tiny_model(output, seed=1)

    monkeypatch.setattr(checkpoint, "_quantize", export)
    model, output = tiny_model(tmp_path / "model"), tmp_path / "output"
    tiny_model(model / "draft", max_position_embeddings=128)
    (tmp_path / "train.jsonl").write_text('{"text": "a"}\n')
    words = f"--model_dir {model} --output_dir {output} --dtype bfloat16 --vocab_size 264 --draft_positions 512"
    checkpoint.main([*words.split(), "--modelopt_config", "FP8_DEFAULT_CFG", "--calib_dataset", str(tmp_path)])
    source = (model / "model.safetensors").read_bytes()
    assert (output / "draft/model.safetensors").read_bytes() == source != (output / "model.safetensors").read_bytes()
    assert json.loads((output / "draft/config.json").read_text()) == CONFIG | {"torch_dtype": "bfloat16"}


def test_a_staged_draft_has_the_older_keys_and_no_code(tmp_path):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 5.0}, "auto_map": {"AutoConfig": "own.Config"}}
    draft = replace(draft_of(HEAD | rope, ["config.json", "own.py"]), folder=tiny_model(tmp_path / "source"))
    (staged,) = draft.staged(tmp_path).values()
    config = json.loads(staged.read_text())
    assert config["rope_theta"] == 5.0 and not config.keys() & rope.keys()


@pytest.mark.parametrize(
    ("settings", "lacked"),
    [
        ({"seed": 1, "min_tokens": 4, "stop_words": [[1, 2]]}, []),
        ({"top_p": 1.0, "seed": 1}, ["sampling", "seed"]),
        ({"frequency_penalty": 0.1}, ["penalties"]),
        ({"repetition_penalty": 1.1, "bad_words": [[1]]}, ["penalties", "bad_words"]),
        ({"min_tokens": 4, "end_id": 2, "bias": [0]}, ["min_tokens", "logit_bias"]),
    ],
)
def test_a_request_is_refused_for_what_it_uses(settings, lacked):
    lacks = pytorch_plan(LLAMA, draft_of(HEAD), speculation=EAGLE3).accepted.speculation.lacks
    assert lacked_features(Generation([1], 8, **settings), lacks, with_scores=False) == lacked
