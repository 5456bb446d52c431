"""Seeded properties of plans for the PyTorch backend, over real models, every GPU and random settings."""

import json

import numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lab.dimensions import PYTORCH_MODELS
from lab.planning import errors_of, llm_arguments_of, plan_of, published
from lab.sizing import GOALS, check_alternatives, check_goal, check_warnings
from lab.tools import CHECKOUT
from standin import llmapi
from trtbake import assets
from trtbake.recipe.gpus import GPUS
from trtbake.recipe.schema import QUANTIZATIONS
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
