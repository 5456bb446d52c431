"""The stand-in's templates and flags against NVIDIA's. Whatever the stand-in has must be as it is there."""

import json
from collections import Counter

import pytest

from lab.planning import plan_of
from lab.tiny_model import CONFIG
from standin import flags, llmapi
from standin.image import TRITON_VERSIONS
from standin.templates import required_placeholders, templates_of
from trtbake.toolchains import templates
from trtbake.toolchains.trtllm.lora import without_request_weights

TENSOR_FIELDS = ("input", "output", "ensemble_scheduling")


def parsed(texts):
    """Each placeholder gets a value of its own where it can, so that two of them can't be mistaken."""
    values = plan_of({"config.json": CONFIG}).accepted.triton_parameters
    numbers = {name: str(n) for n, name in enumerate(values, 2) if values[name].isdigit()}
    types = {"encoder_input_features_data_type": "TYPE_INT8", "prompt_embedding_table_data_type": "TYPE_INT16"}
    filled = templates.fill_all(texts, values | numbers | types | {"logits_datatype": "TYPE_FP64"})
    return {model: templates.parse(text) for model, text in filled.items()}


def wires(ensemble):
    """Each tensor's way from a step or the request to a step or the reply, whatever it is called in between."""
    steps = ensemble.ensemble_scheduling.step
    sources = {tensor.name: ("request", tensor.name) for tensor in ensemble.input}
    sources |= {between: (step.model_name, name) for step in steps for name, between in step.output_map.items()}
    inner = {(sources[between], step.model_name, name) for step in steps for name, between in step.input_map.items()}
    return inner | {(sources[tensor.name], "reply", tensor.name) for tensor in ensemble.output}


@pytest.mark.parametrize("contract", flags.CONTRACTS)
def test_the_templates_are_nvidias_with_fewer_tensors(reference, contract):
    paths = (reference / "upstream/templates" / contract).glob("*/config.pbtxt")
    our_texts, their_texts = templates_of(contract), {path.parent.name: path.read_text() for path in paths}
    assert our_texts.keys() == their_texts.keys()
    ours, theirs = parsed(our_texts), parsed(their_texts)
    assert wires(ours["ensemble"]) <= wires(theirs["ensemble"])
    for model, config in ours.items():
        assert templates.placeholders(our_texts[model]) == templates.placeholders(their_texts[model]), model
        for section in ("input", "output"):
            kept = {tensor.name for tensor in getattr(config, section)}
            real = [t for t in getattr(theirs[model], section) if t.name in kept or not getattr(t, "optional", True)]
            assert Counter(map(str, getattr(config, section))) == Counter(map(str, real)), model
        for field in TENSOR_FIELDS:
            config.ClearField(field)
            theirs[model].ClearField(field)
        assert config == theirs[model]


@pytest.mark.parametrize("contract", flags.CONTRACTS)
def test_nvidias_templates_stay_wired_without_the_weights_of_requests(reference, contract):
    paths = (reference / "upstream/templates" / contract).glob("*/config.pbtxt")
    configs = parsed({path.parent.name: without_request_weights(path.read_text()) for path in paths})
    inputs = {model: {tensor.name for tensor in config.input} for model, config in configs.items()}
    assert {name for name in set().union(*inputs.values()) if name.startswith("lora_")} == {"lora_task_id"}
    assert all(name in inputs[model] for _, model, name in wires(configs["ensemble"]) if model != "reply")


def described(names, options):
    """A flag in the terms of NVIDIA's flag lists."""
    switch = options is flags.SWITCH
    return {
        "aliases": names[1:],
        "takes_value": not switch,
        "type": None if switch else {int: "int", float: "float"}.get(options.get("type"), "str"),
        "choices": sorted(choice for choice in options.get("choices", ()) if choice),
        "default": False if switch else options.get("default"),
        "nargs": options.get("nargs"),
        "required": options.get("required"),
        "uncertain": None,
    }


@pytest.mark.parametrize("contract", flags.CONTRACTS)
def test_the_flags_and_the_required_placeholders_are_nvidias(reference, contract):
    theirs = json.loads((reference / f"upstream/contracts/{contract}.json").read_text())
    assert TRITON_VERSIONS[contract] == theirs["versions"]["triton"]
    rows = [row for template in theirs["templates"].values() for row in template["placeholders"].items()]
    assert required_placeholders(contract) == {name for name, row in rows if row["required"]}
    for tool in flags.TOOLS:
        options, real = flags.options(tool, contract), theirs["tools"][tool]
        ours = {names.split()[0]: described(names.split(), options[names]) for names in options}
        assert {flag for flag in real if real[flag].get("required")} <= ours.keys()
        for flag, row in ours.items():
            choices = [] if flag == "--kv_cache_type" else sorted(real[flag]["choices"] or ())
            expected = {key: real[flag].get(key) for key in row}
            assert row == expected | {"aliases": expected["aliases"] or [], "choices": choices}, (tool, flag)


def default_of(row):
    if row.get("required"):
        return llmapi.REQUIRED
    default = row.get("effective_default", row.get("default"))
    return llmapi.FACTORY if str(default).endswith(("()", "factory default")) else default


def test_the_arguments_of_llm_are_the_contracts(reference):
    theirs = json.loads((reference / "upstream/contracts/llmapi.json").read_text())["versions"]["1.2.1"]
    tables = {
        "LLM": llmapi.LLM,
        "KvCacheConfig": llmapi.KV_CACHE_CONFIG,
        "generate_async": llmapi.GENERATE_ASYNC,
        "SamplingParams": llmapi.SAMPLING_PARAMS,
    }
    for name, ours in tables.items():
        assert ours == {argument: default_of(row) for argument, row in theirs[name].items()}, name
    assert list(llmapi.IGNORED_BY_DEFAULT_SAMPLER) == theirs["ignored_by_default_sampler"]
