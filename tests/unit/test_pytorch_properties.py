"""Seeded properties of plans for the PyTorch backend, over real models, every GPU and random settings."""

import json

import numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lab.dimensions import PYTORCH_MODELS
from lab.planning import errors_of, llm_arguments_of, plan_of, published, with_config
from lab.pytorch_drafts import draft_of, head_config, pytorch_plan
from lab.sizing import GOALS, check_alternatives, check_goal, check_warnings
from lab.tools import CHECKOUT
from standin import llmapi
from trtbake import assets
from trtbake.model.shape import read_shape
from trtbake.recipe.gpus import GPUS
from trtbake.recipe.schema import QUANTIZATIONS, SPECULATIONS
from trtbake.toolchains.templates import OWN_ENSEMBLE, fill_all, parse
from trtbake_server.models.generation import Generation
from trtbake_server.pytorch import sampling

thorough = settings(max_examples=300, suppress_health_check=list(HealthCheck))
brief = settings(thorough, max_examples=25)
choose = st.sampled_from
FAMILIES = json.loads((CHECKOUT / "tests/data/families.json").read_text())
VALUES = {
    "triton": choose(["25.08", "26.03", "26.04", "26.07", "26.10"]),
    "dtype": choose(["float16", "bfloat16", "float32"]),
    "quantization": choose(QUANTIZATIONS),
    "kv_cache_dtype": choose(["fp8", "int8"]),
    "tensor_parallel": choose([1, 2, 3, 4, 8, 16]),
    "pipeline_parallel": choose([1, 2, 3, 4]),
    "expert_parallel": choose([1, 2, 4]),
    "max_batch_size": choose([1, 4, 64, 2048]),
    "max_seq_len": choose([1, 16, 1024, 8192, 200000]),
    "max_num_tokens": choose([8, 128, 2048, 65536]),
    "kv_cache_fraction": choose([0.01, 0.5, 0.95]),
    "prefix_caching": st.booleans(),
    "warm_up": st.booleans(),
    "trust_remote_code": st.booleans(),
    "triton_parameters": choose([{"stream_interval": "4"}, {"bls_instance_count": "4"}, {"llm_arguments": "{}"}]),
    "extra_args": st.just({"build": ["--tokens_per_block", "128"]}),
}
ALSO_ENGINES = ("Llama-3.1-8B-Instruct", "Mixtral-8x7B-Instruct-v0.1", "Qwen2.5-72B-Instruct", "gemma-2-2b-it")
MODELS = choose(
    [
        *map(published, (*PYTORCH_MODELS, *ALSO_ENGINES)),
        *({"config.json": row["config"]} for row in FAMILIES.values() if isinstance(row, dict)),
    ]
)
TEMPLATES = {
    path.parent.name: path.read_text()
    for folder in (OWN_ENSEMBLE, assets.SERVER_PACKAGE / "pytorch/templates")
    for path in folder.glob("*/config.pbtxt")
}
# What eight of the largest GPUs hold.
MOST_BYTES = 8 * max(gpu.usable_bytes for gpu in GPUS.values())


@st.composite
def entries(draw):
    keys = draw(st.lists(choose(list(VALUES)), max_size=4))
    return {"backend": "pytorch", "gpu": draw(choose(list(GPUS))), **{key: draw(VALUES[key]) for key in keys}}


@thorough
@given(documents=MODELS, entry=entries())
def test_every_suggested_fix_is_accepted_and_every_accepted_plan_keeps_to_the_contract(documents, entry):
    plan = plan_of(documents, **entry)
    for error in (errors := errors_of(plan)):
        if not error.change:
            assert 2 * plan.target.shape.parameters > 0.9 * MOST_BYTES, error
            return
        plan = plan_of(documents, **entry | error.change)
        assert plan.ok, error
    check_warnings(documents, entry | next((error.change for error in errors), {}))
    if plan.target.toolchain.backend != "pytorch":
        return
    design = plan.accepted
    assert design.memory.kv_cache_tokens >= design.limits.max_seq_len and plan.target.gpu.sm in design.runs_on
    for sm in design.runs_on:
        arguments = llm_arguments_of(plan, sm)
        assert arguments.keys() <= llmapi.LLM.keys()
        assert arguments["kv_cache_config"].keys() <= llmapi.KV_CACHE_CONFIG.keys()
        assert arguments["kv_cache_config"]["enable_block_reuse"] == plan.prefix_caching
        assert (arguments["sampler_type"], arguments["max_seq_len"]) == ("TRTLLMSampler", design.limits.max_seq_len)
    filled = parse(fill_all(TEMPLATES, design.triton_parameters)["tensorrt_llm"])
    assert filled.parameters["llm_arguments"].string_value == design.triton_parameters["llm_arguments"]


@brief
@given(documents=MODELS, entry=entries())
def test_every_listed_alternative_is_accepted(documents, entry):
    check_alternatives(documents, entry)


@brief
@given(documents=MODELS, entry=entries(), goal=GOALS)
def test_a_goal_is_met_or_its_nearest_is(documents, entry, goal):
    check_goal(documents, entry, goal)


def accepted_at_last(planning, entry):
    """The plan, or the one that its first fix gives. None where there is no fix, or it leaves this backend."""
    if errors := errors_of(plan := planning(entry)):
        if not errors[0].change:
            assert errors[0].fix
            return None
        plan = planning(entry | errors[0].change)
        assert plan.ok, errors[0]
    return plan if plan.target.toolchain.backend == "pytorch" else None


# Those that adapters are served for, and one that they are not.
ADAPTED = choose(["Llama-3.1-8B-Instruct", "SmolLM2-135M-Instruct", "Qwen2.5-7B-Instruct"])
MODULES = st.lists(choose(["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]), min_size=1, unique=True)


@settings(thorough, max_examples=60)
@given(name=ADAPTED, entry=entries(), rank=choose([1, 12, 64, 256]), modules=st.none() | MODULES, count=choose([2, 9]))
def test_adapters_keep_to_the_contract_and_their_number_and_content_stay_out_of_the_key(
    name, entry, rank, modules, count
):
    def planning(entry, count=1, **adapter):
        adapters = {f"a{number}": f"org/a{number}" for number in range(count)}
        adapter = {"rank": 1, "modules": (modules or ["q_proj"])[:1], **adapter}
        return pytorch_plan(published(name), adapter=adapter, **entry | {"adapters": adapters})

    entry |= {"max_adapter_rank": rank, "adapter_modules": modules}
    if not (plan := accepted_at_last(planning, entry)):
        return
    arguments, stated = llm_arguments_of(plan), plan.target.settings
    assert arguments.keys() <= llmapi.LLM.keys() and arguments["cuda_graph_config"] is None
    assert arguments["lora_config"].keys() <= llmapi.LORA_CONFIG.keys()
    assert arguments["peft_cache_config"].keys() <= llmapi.PEFT_CACHE_CONFIG.keys()
    built = arguments["lora_config"]["trtllm_modules_to_hf_modules"]
    assert [*built] == arguments["lora_config"]["lora_target_modules"]
    assert {*(stated.adapter_modules or ())} <= {*built.values()}
    assert arguments["lora_config"]["max_lora_rank"] >= stated.max_adapter_rank
    entry |= next((error.change for error in errors_of(planning(entry))), {})
    others = planning(entry, count, rank=stated.max_adapter_rank, version="1")
    assert (others.engine_key, others.accepted.limits) == (plan.engine_key, plan.accepted.limits)
    assert llm_arguments_of(others)["lora_config"]["max_cpu_loras"] >= count


@settings(thorough, max_examples=120)
@given(documents=MODELS, entry=entries(), method=choose(SPECULATIONS), tokens=choose([None, 1, 7, 40]))
def test_speculation_keeps_to_the_contract_and_has_room_for_its_guesses(documents, entry, method, tokens):
    documents, config = with_config(documents, num_nextn_predict_layers=1), documents["config.json"]
    drafts = {"draft": config, "eagle3": head_config(read_shape(config))}
    draft = draft_of(drafts[method]) if method in drafts else None
    entry["speculation"] = {"method": method, "tokens": tokens, "source": draft and "org/draft"}
    plan = accepted_at_last(lambda entry: pytorch_plan(documents, draft, **entry), entry)
    if not plan or not (record := plan.accepted.speculation):
        return
    arguments, limits = llm_arguments_of(plan), plan.accepted.limits
    assert arguments.keys() <= llmapi.LLM.keys()
    config = dict(arguments["speculative_config"])
    assert llmapi.SPECULATIVE[config.pop("class")].keys() >= config.keys()
    assert config.get("max_draft_len", config.get("num_nextn_predict_layers")) == record.tokens
    assert ("speculative_model_dir" in config) == bool(draft) and not config.get("is_public_pool")
    assert arguments["sampler_type"] != "TRTLLMSampler" and arguments["pipeline_parallel_size"] == 1
    assert {"penalties", "seed", "bad_words"} <= {*record.lacks}
    assert limits.max_num_tokens >= limits.max_batch_size * (1 + record.tokens)
    assert plan.accepted.memory.kv_cache_tokens >= limits.max_seq_len


def test_the_stand_ins_configs_are_the_contracts(reference):
    theirs = json.loads((reference / "upstream/contracts/llmapi.json").read_text())["versions"]["1.2.1"]
    # The contract lists only the usual fields. This one is in lora_helper.py, and the probe asks for it.
    lora = {name: value for name, value in llmapi.LORA_CONFIG.items() if name != "swap_gate_up_proj_lora_b_weight"}
    listed = {"LoraConfig": theirs["LoraConfig"], **theirs["speculative"]}
    defaults = {name: {field: row["default"] for field, row in rows.items()} for name, rows in listed.items()}
    assert defaults == {"LoraConfig": lora, **llmapi.SPECULATIVE}


WORDS = st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=3), max_size=3)


@given(
    st.builds(
        Generation,
        prompt=st.just([1]),
        max_tokens=st.integers(1, 9),
        end_id=st.integers(-1, 3),
        stop_words=WORDS,
        bad_words=WORDS,
        min_tokens=st.integers(0, 3),
        temperature=choose([0, 0.5, 1]),
        top_k=st.integers(0, 2),
        top_p=choose([0, 0.5, 1]),
        bias=choose([None, numpy.zeros(4)]),
    )
)
def test_every_generation_keeps_to_the_contract(asked):
    arguments = sampling.sampling_arguments(asked, with_scores=True)
    assert arguments.keys() <= {*sampling.ARGUMENTS} <= llmapi.SAMPLING_PARAMS.keys()
    assert arguments.get("top_p") != 0 and arguments["end_id"] >= 0
    assert (arguments["top_k"] == 1) == asked.is_greedy
    watched = [[token] for token in arguments["stop_token_ids"] or ()]
    assert sorted([*watched, *sampling.unwatched_stop_words(asked)]) == sorted(asked.stop_words)
