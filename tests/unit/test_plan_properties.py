"""Seeded properties of the planner, over real models, every GPU, every release and random settings."""

from dataclasses import replace
from functools import cache

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from lab import dimensions
from lab.planned_adapters import with_adapters
from lab.planning import call_of, errors_of, flags_of, model_of, published, recipe_of
from lab.scenarios import RECORDED
from lab.sizing import GOALS, check_alternatives, check_goal, check_warnings
from lab.tiny_model import CONFIG
from standin import lookahead
from standin.flags import options, parser
from standin.templates import required_placeholders, templates_of
from trtbake.plan.drafts import draft_plans
from trtbake.plan.planner import make_plans
from trtbake.recipe.gpus import GPUS
from trtbake.toolchains import templates
from trtbake.toolchains.nvidia.releases import RELEASES
from trtbake.toolchains.trtllm.methods import METHODS

thorough = settings(max_examples=600, suppress_health_check=list(HealthCheck))
brief = settings(thorough, max_examples=50)
cached_parser = cache(parser)
choose = st.sampled_from
VALUES = {
    "gpu": choose(list(GPUS)),
    "triton": choose([*RELEASES, "24.08", "26.10"]),
    "dtype": choose(["float16", "bfloat16", "float32"]),
    "quantization": choose(list(METHODS)),
    "kv_cache_dtype": choose(["fp8", "int8"]),
    "tensor_parallel": choose([1, 2, 3, 4, 8, 16]),
    "pipeline_parallel": choose([1, 2, 3, 4]),
    "expert_parallel": choose([1, 2, 4]),
    "max_batch_size": choose([1, 4, 64, 2048]),
    "max_seq_len": choose([1, 16, 1024, 8192, 200000]),
    "max_num_tokens": choose([8, 128, 2048, 65536]),
    "kv_cache_fraction": choose([0.01, 0.5, 0.95]),
    "prefix_caching": st.booleans(),
    "streaming": st.booleans(),
    "default_max_tokens": choose([16, 512]),
    "served_names": choose(["a", "b"]),
    "trust_remote_code": st.booleans(),
    "calibration": choose(["org/news", "org/code"]),
    "chat_template": st.just("{{ messages }}"),
    "runtime_base_image": st.just("example.com/patched:1"),
    "triton_parameters": st.just({"bls_instance_count": "4"}),
    "extra_args": choose([{"build": ["--tokens_per_block", "128"]}, {"build": ["--lora_plugin", "auto"]}]),
}
FEATURES = choose(
    [
        {"adapters": {"x": "org/x"}},
        {"adapters": {"x": "org/x", "y": "org/y"}, "max_adapter_rank": 12, "adapter_modules": ["q_proj", "up_proj"]},
        {"speculation": "lookahead"},
        *({"speculation": {"method": "lookahead", "tokens": tokens}} for tokens in (1, 6)),
    ]
)


@st.composite
def entries(draw):
    """A few settings at a time, since nearly every entry that sets them all is refused."""
    keys = ["gpu", "triton", *draw(st.lists(choose(list(VALUES)), max_size=5))]
    return {key: draw(VALUES[key]) for key in keys}


FEATURED = st.builds(dict.__or__, entries(), FEATURES)


# A model's JSON files.
MODELS = choose(
    [
        *map(published, dimensions.MODELS),
        *({"config.json": row["config"]} for row in RECORDED["counts"].values()),
        *(
            {"config.json": {**CONFIG, "quantization_config": {"quant_method": m}}}
            for m in ("awq", "gptq", "fbgemm_fp8")
        ),
    ]
)


def plan(documents, entry, version="0"):
    model = model_of(documents, version=version)
    model = with_adapters(model, entry.get("adapters"), modules=model.shape.layout.names.qkv[:1])
    return make_plans(recipe_of(**entry), model)[0]


def cured(documents, entry):
    """The entry as it is, or with the first fix that the planner suggests."""
    errors = errors_of(plan(documents, entry))
    return {**entry, **(errors[0].change or {})} if errors else entry


@thorough
@given(documents=MODELS, entry=entries() | FEATURED)
def test_an_accepted_plan_keeps_to_its_releases_contract(documents, entry):
    if not (made := plan(documents, cured(documents, entry))).ok or made.target.toolchain.name != "trtllm":
        return
    contract = RELEASES[made.target.settings.triton].contract
    for step in made.accepted.steps:
        tool, arguments = call_of(step.command)
        given, known = flags_of(arguments), options(tool, contract)
        assert len(given) == sum(word.startswith("--") for word in arguments), "a flag is passed twice"
        assert given.keys() <= {names.split()[0] for names in known}, "argparse would also take a shortened flag"
        # This exits on a wrong choice or type, on a value too many or too few, and without a required flag.
        cached_parser(tool, contract).parse_args(arguments)
        assert all(int(value) > 0 for value in given.values() if value and value.lstrip("-").isdigit())
    assert required_placeholders(contract) <= made.accepted.triton_parameters.keys()
    assert made.accepted.triton_parameters["enable_kv_cache_reuse"] == str(made.prefix_caching).lower()
    assert made.accepted.memory.kv_cache_tokens >= made.accepted.limits.max_seq_len
    check_features(made, given, contract)


def check_features(made, built, contract):
    """`built` has the builder's flags."""
    values, limits, asked = made.accepted.triton_parameters, made.accepted.limits, made.target.settings
    used = {name for name in values if name.startswith(("lora_", "lookahead_"))}
    assert used <= templates.placeholders(templates_of(contract)["tensorrt_llm"])
    assert ("lora_prefetch_dir" in used) == ("--lora_plugin" in built) == bool(asked.adapters)
    if asked.adapters:
        assert built["--lora_plugin"] == made.accepted.precision.dtype == "float16"
        assert 0 < float(values["lora_cache_gpu_memory_fraction"]) < 1
    drafted = int(built.get("--max_draft_len", 0))
    assert bool(lookahead.ngram_size({"max_draft_len": drafted}, values)) == bool(asked.speculation)
    assert limits.max_num_tokens >= limits.max_batch_size * (drafted + 1), "the builder would raise it"


@brief
@given(model=choose(["Llama-3.1-8B-Instruct", "Qwen2.5-72B"]), entry=entries(), rank=st.integers(1, 64))
def test_the_engine_key_ignores_how_many_adapters_there_are_and_what_they_hold(model, entry, rank):
    documents, entry = published(model), entry | {"adapters": {"x": "org/x"}}

    def key(change, **adapter):
        changed = entry | change
        served = with_adapters(model_of(documents), changed["adapters"], **{"modules": ["q_proj"], **adapter})
        (made,) = draft_plans(recipe_of(**changed), served)
        return made.engine_key if made.ok else None

    assume(first := key({}))
    assert key({"adapters": dict.fromkeys("cdefgh", "org/other")}, rank=rank, modules=None, version="1") == first
    assert first not in map(key, ({"adapters": {}}, {"max_adapter_rank": 8}, {"adapter_modules": ["q_proj"]}))


@thorough
@given(documents=MODELS, entry=entries() | FEATURED)
def test_every_suggested_fix_is_accepted(documents, entry):
    errors = errors_of(plan(documents, entry))
    if any(error.field == "source" for error in errors):
        return  # No setting cures the model itself.
    for error in errors:
        assert error.change, error
        assert plan(documents, {**entry, **error.change}).ok, error
    if "adapters" not in entry:
        check_warnings(documents, cured(documents, entry))


@brief
@given(documents=MODELS, entry=entries())
def test_every_listed_alternative_is_accepted(documents, entry):
    check_alternatives(documents, entry)


@brief
@given(documents=MODELS, entry=entries(), goal=GOALS)
def test_a_goal_is_met_or_its_nearest_is(documents, entry, goal):
    check_goal(documents, entry, goal)


def compiler_input(made):
    """All that the compiler is handed, gathered without the engine key's help."""
    target, design = made.target, made.accepted
    files = {name: file.digest for name, file in target.model.snapshot.files.items()}
    code = target.settings.trust_remote_code and "auto_map" in target.model.config
    data = design.calibration and design.calibration.source
    return made.base_identity, target.gpu, files, code, data, [step.command for step in design.steps]


@thorough
@given(documents=MODELS, data=st.data(), entry=entries(), key=choose([*VALUES, "files", "base"]))
def test_the_engine_key_changes_exactly_when_the_compilers_input_does(documents, data, entry, key):
    entry = cured(documents, entry)
    before = plan(documents, entry)
    if key in VALUES:
        after = plan(documents, {**entry, key: data.draw(VALUES[key])})
    else:
        after = plan(documents, entry, version="1") if key == "files" else replace(before, base_identity="another")
    if not (before.ok and after.ok):
        return
    assert (before.engine_key == after.engine_key) == (compiler_input(before) == compiler_input(after))
    if key in (
        "streaming",
        "prefix_caching",
        "default_max_tokens",
        "served_names",
        "chat_template",
        "runtime_base_image",
        "triton_parameters",
    ):
        assert before.engine_key == after.engine_key
