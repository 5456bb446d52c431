"""What `plan` refuses of adapters, merged and served, and the fix that it names."""

import itertools
import json
import re

import numpy
import pytest
from safetensors.numpy import save_file

from lab.adapters import SERVED, WEIGHTS, random_adapter, recorded
from lab.model_folders import edit_json, edit_tensors, plan_folder, said
from lab.planning import errors_of, published_folder
from lab.tiny_model import CHAT_TEMPLATE, CONFIG, tiny_model
from trtbake_server.manifest import adapter_id

pytestmark = pytest.mark.usefixtures("cache")
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
DOWN, UP = f"{QUERY}.lora_A.weight", f"{QUERY}.lora_B.weight"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture
def adapter(tmp_path):
    return random_adapter(tmp_path / "adapter", CONFIG, modules=["q_proj", "v_proj"])


def ones(*shape, dtype=numpy.float32):
    return numpy.ones(shape, dtype)


def configure(adapter, **settings):
    edit_json(adapter / "adapter_config.json", lambda config: config.update(settings))


def merging(adapter, base):
    return plan_folder(adapter, base_model=str(base), gpu="cpu")


def serving(adapter, base, **settings):
    return plan_folder(base, **{"adapters": {"tuned": str(adapter)}, "gpu": "cpu", **settings})


def assert_refused(outcome, words, field):
    (error,) = errors_of(outcome)
    assert re.search(words, str(error), re.DOTALL) and error.field == field, error


def assert_refused_both_ways(adapter, base, words):
    assert_refused(merging(adapter, base), words, "source")
    assert_refused(serving(adapter, base), words, "adapters.tuned")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"peft_type": "IA3"}, "`peft_type` is `IA3`.*merge_and_unload"),
        ({"peft_type": "ADALORA", "r": "?"}, "ADALORA"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS.*not trained to write"),
        ({"bias": "lora_only"}, "trains biases"),
        ({"lora_bias": True}, "`lora_bias`"),
        ({"trainable_token_indices": [0]}, "trainable tokens"),
        ({"layer_replication": [[0, 2], [1, 4]], "use_qalora": True}, "`layer_replication`.*QALoRA"),
        ({"alora_invocation_tokens": [5]}, "aLoRA"),
        ({"target_parameters": ["experts.down_proj"]}, "`target_parameters`"),
        *(
            ({"init_lora_weights": start}, f"`{start}`.*path_initial_model_for_weight_conversion")
            for start in ("pissa_niter_4", "olora", "loftq", "corda", "lora_ga", "astra", "a later one")
        ),
        ({"use_tomorrow": True}, "`use_tomorrow`, whose effect is not known.*remove it"),
        ({"lora_alpha": "high"}, "damaged at `lora_alpha`"),
        ({"lora_alpha": float("nan")}, "damaged at `lora_alpha`"),
        ({"use_rslora": "false"}, "damaged at `use_rslora`"),
        ({"revision": 3}, "damaged at `revision`"),
        ({"alpha_pattern": {"(": 1}}, "`alpha_pattern`.*bad regular expression"),
        ({"r": 8}, "has the rank 4, where adapter_config.json gives it 8"),
        ({"target_modules": ["q_proj"]}, "v_proj`, which is not among its `target_modules`"),
        ({"use_dora": True}, "lacks `lora_magnitude_vector`"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(adapter, base, settings, words):
    configure(adapter, **settings)
    assert_refused_both_ways(adapter, base, words)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_tomorrow": False, "tomorrow_config": None, "merge_weights": True, "lora_dropout": 0.1},
        {"init_lora_weights": "eva", "eva_config": {"rho": 2}, "task_type": None},
        {"corda_config": {"corda_method": "ipm"}, "fan_in_fan_out": True, "target_modules": ".*_proj"},
    ],
)
def test_settings_without_effect_pass_also_with_a_byte_order_mark(adapter, base, settings):
    configure(adapter, **settings)
    (path := adapter / "adapter_config.json").write_text(path.read_text(), "utf-8-sig")
    assert merging(adapter, base).ok and serving(adapter, base).ok


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.clear(), "holds no tensor.*gathers"),
        (lambda it: it.update({UP: ones(0)}), "empty tensors.*gathers"),
        (lambda it: it.update({UP: ones(1024)}), r"no factors of a matrix.*\[1024\]"),
        (lambda it: it.update({UP: ones(256, 4, dtype=numpy.int8)}), "quantized tensors"),
        (lambda it: it.pop(UP), "lacks `lora_B`"),
        (lambda it: it.update({f"{QUERY}.lora_B.bias": ones(256)}), "no place for.*lora_B.bias"),
        (lambda it: it.update({f"{QUERY}.lora_magnitude_vector": ones(256)}), "no place for.*magnitude"),
        (lambda it: it.update({"v_head.summary.weight\x1b": ones(1, 256)}), r"no place for: `v_head.*\\x1b`"),
    ],
)
def test_tensors_without_a_part_are_refused(adapter, base, change, words):
    edit_tensors(adapter / WEIGHTS, change)
    assert_refused_both_ways(adapter, base, words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda folder: (folder / WEIGHTS).unlink(), f"there is no {WEIGHTS}.*save_pretrained"),
        (lambda folder: (folder / "adapter_config.json").unlink(), "there is no adapter_config.json"),
        (lambda folder: (folder / WEIGHTS).rename(folder / "adapter_model.bin"), "a pickle.*save_pretrained"),
        (lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9]), "truncated"),
        (lambda folder: (folder / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda folder: (folder / "adapter_config.json").write_text('{"fine_tune_type": "lora"}'), "no `peft_type`"),
        (lambda folder: (folder / "tokenizer_config.json").write_text("{"), "tokenizer_config.json is truncated"),
    ],
)
def test_a_folder_without_usable_files_is_refused(adapter, base, change, words):
    change(adapter)
    assert_refused_both_ways(adapter, base, words)


def test_a_trainers_folder_points_to_its_last_checkpoint_and_a_whole_model_is_no_adapter(base, tmp_path):
    for step in (500, 1000):
        random_adapter(tmp_path / f"run/checkpoint-{step}", CONFIG, modules=["q_proj"])
    assert_refused_both_ways(tmp_path / "run", base, "subfolder `checkpoint-1000`")
    assert_refused(serving(base, base), "this is a whole model", "adapters.tuned")


@pytest.mark.parametrize("with_weights", [True, False])
@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"hidden_size": 128}, r"q_proj.weight` as \[128, 128\], and the base as \[256, 256\]"),
        ({"num_key_value_heads": 2}, r"v_proj.weight` as \[64, 256\], and the base as \[128, 256\]"),
        ({"num_hidden_layers": 5}, r"`model.layers.4.self_attn.q_proj.weight`.*the base does not have"),
        ({"num_hidden_layers": 3}, "it has 3 layers, and the base 4"),
        ({"architectures": ["Phi3ForCausalLM"]}, "qkv_proj.*the base does not have"),
    ],
)
def test_an_adapter_of_another_base_is_found_by_its_shapes(tmp_path, other, words, with_weights):
    base = tiny_model(tmp_path / "base", weights=with_weights)
    adapter = random_adapter(tmp_path / "adapter", CONFIG | other, modules=["q_proj", "v_proj", "qkv_proj"])
    assert_refused(merging(adapter, base), f"{words}.*Set `base_model`", "source")
    assert_refused(serving(adapter, base), f"of another base.*{words}.*that it was trained on", "adapters.tuned")


def test_the_recorded_adapters_fit_only_their_own_model(tmp_path):
    adapters = {name: str(recorded(name).folder) for name in SERVED}
    own, other = (
        published_folder(tmp_path / name, name) for name in ("SmolLM2-135M-Instruct", "Llama-3.1-8B-Instruct")
    )
    assert [len(errors_of(plan_folder(base, adapters=adapters, gpu="cpu"))) for base in (own, other)] == [0, 3]


def test_a_resized_embedding_needs_its_head(adapter, base):
    edit_tensors(
        adapter / WEIGHTS, lambda it: it.update({"base_model.model.model.embed_tokens.weight": ones(270, 256)})
    )
    assert_refused(merging(adapter, base), "270 tokens.*no `lm_head.weight`.*save_embedding_layers", "source")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (None, "does not name its base"),
        *((path, "by a path") for path in ("/content/llama", "./llama", "~/m", "C:\\models\\llama", "a/b/c")),
        *(
            (f"org/Llama-3-8B{end}", "quantized copy")
            for end in ("-bnb-4bit", "-unsloth-bnb-4bit", "-GPTQ-Int4", "-AWQ", "-4bit", "-quantized.w4a16", "-FP8")
        ),
    ],
)
def test_a_base_that_cannot_be_had_by_its_name_asks_for_base_model(adapter, base, name, words):
    configure(adapter, base_model_name_or_path=name)
    assert_refused(plan_folder(adapter), f"{words}.*Set `base_model`", "source")
    assert merging(adapter, base).ok


def test_a_quantized_or_pickled_base_is_refused(adapter, tmp_path):
    base = tiny_model(tmp_path / "nf4", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    assert_refused(merging(adapter, base), r"is quantized \(bitsandbytes\).*Set `base_model`", "source")
    (tiny_model(tmp_path / "old", weights=False) / "pytorch_model.bin").write_bytes(b"PK")
    assert_refused(merging(adapter, tmp_path / "old"), "only pickled weights.*safetensors", "source")


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"use_dora": True}, {f"{QUERY}.lora_magnitude_vector": ones(256)}, "DoRA"),
        (
            {"modules_to_save": ["norm"]},
            {"base_model.model.model.layers.0.input_layernorm.weight": ones(256)},
            "`modules_to_save`",
        ),
        ({}, {"base_model.model.lm_head.weight": ones(264, 256)}, "whole tensors"),
        (
            {"target_modules": ["q_proj", "lm_head"]},
            {
                "base_model.model.lm_head.lora_A.weight": ones(4, 256),
                "base_model.model.lm_head.lora_B.weight": ones(264, 4),
            },
            "outside the decoder's layers",
        ),
    ],
)
def test_what_is_not_plain_lora_is_merged_and_not_served(adapter, base, settings, tensors, words):
    configure(adapter, layers_to_transform=[0], **settings)
    save_file({DOWN: ones(4, 256), UP: ones(256, 4), **tensors}, adapter / WEIGHTS)
    assert_refused(serving(adapter, base), f"{words}.*merge it as `source`", "adapters.tuned")
    assert merging(adapter, base).ok


def test_a_rank_or_a_module_beyond_what_is_built_for_gets_a_fix_that_works(adapter, base):
    assert_refused(
        serving(adapter, base, max_adapter_rank=2), "rank is 4.*works: `max_adapter_rank: 4`", "adapters.tuned"
    )
    narrow = serving(adapter, base, adapter_modules=["o_proj", "q_proj"])
    assert_refused(
        narrow, r'changes `v_proj`.*works: `adapter_modules: \["o_proj", "q_proj", "v_proj"\]`', "adapters.tuned"
    )
    assert_refused(serving(adapter, base, adapter_modules=["q_proj", "vproj"]), "mean `v_proj`", "adapter_modules")
    assert serving(adapter, base, max_adapter_rank=4, adapter_modules=["q_proj", "v_proj"]).ok


def test_a_name_that_is_already_served_is_refused(adapter, base):
    assert_refused(serving(adapter, base, served_names=["a", "tuned"]), "by `served_names`.*Rename", "adapters.tuned")
    as_the_entry = {"model": str(adapter)}
    assert_refused(serving(adapter, base, adapters=as_the_entry), "the entry's name.*Rename", "adapters.model")
    assert serving(adapter, base, adapters=as_the_entry, served_names=["base"]).ok


def test_names_with_one_id_are_refused(adapter, base):
    seen = {}
    names = (f"a{number}" for number in itertools.count())
    second = next(name for name in names if seen.setdefault(adapter_id(name), name) != name)
    outcome = serving(adapter, base, adapters=dict.fromkeys((first := seen[adapter_id(second)], second), str(adapter)))
    assert_refused(outcome, f"`{first}` has the same.*Rename", f"adapters.{second}")


def test_a_check_names_a_served_adapter(adapter, base):
    checks = [{"prompt": "Hi", "contains": "Hello", "adapter": "tuner"}]
    assert_refused(serving(adapter, base, checks=checks), "Did you mean `tuned`", "checks")
    assert_refused(plan_folder(base, checks=checks), "Add it to `adapters`", "checks")


def test_a_served_adapters_own_template_is_a_warning_unless_it_is_the_one_in_use(adapter, base):
    (adapter / "chat_template.jinja").write_text(CHAT_TEMPLATE + "\n")
    assert "template" not in said(serving(adapter, base), "warning")
    (adapter / "chat_template.jinja").write_text("{{ messages }}")
    assert "a chat template of its own" in said(serving(adapter, base), "warning")
    assert "of its own" not in said(serving(adapter, base, chat_template="{{ messages }}"), "warning")


@pytest.mark.parametrize(
    ("named", "warns"),
    [("org/Tiny", True), ("mirror/Tiny-Instruct-bnb-4bit", False), ("/content/model", False)],
)
def test_a_served_adapter_that_names_another_base_is_a_warning(project, hub, adapter, base, named, warns):
    hub.publish("org/Tiny-Instruct", base)
    configure(adapter, base_model_name_or_path=named)
    project.write({"m": {"source": "org/Tiny-Instruct", "gpu": "cpu", "adapters": {"tuned": adapter}}})
    assert ("as its base, and is served on" in json.dumps(project.plan())) == warns
