import re
import shlex

import pytest

from lab.planning import call_of, catalogue_plan, catalogue_recipes, flags_of, plan_of, published, with_config
from lab.tiny_model import CONFIG, family
from standin import flags
from trtbake.model.architectures import ARCHITECTURES
from trtbake.recipe.schema import QUANTIZATIONS
from trtbake.toolchains.pytorch import families as pytorch_families
from trtbake.toolchains.trtllm.families import SUPPORT
from trtbake.toolchains.trtllm.methods import METHODS
from trtbake.toolchains.trtllm.probe import unknown_arguments

# The tutorial's value, ours, and why they differ. None is a flag that is left out.
DIFFERENCES = {
    "--dtype": ("float16", "bfloat16", "the model's own type; Qwen2 can overflow float16"),
    "--tp_size": (None, "1", "the default, spelled out"),
    "--pp_size": (None, "1", "the default, spelled out"),
    "--gemm_plugin": ("float16", "auto", "the same plugin, in the model's type"),
    "--max_input_len": ("2048", "3071", "the runtime ignores it and takes any prompt shorter than max_seq_len"),
    "--max_num_tokens": (None, "8192", "the default, spelled out"),
    "--max_beam_width": (None, "1", "the default, spelled out"),
    "--use_paged_context_fmha": (None, "enable", "for chunked context and KV reuse; NVIDIA's guide recommends it"),
    "--use_fp8_context_fmha": (None, "disable", "the default here, but not in later releases"),
    "--multiple_profiles": (None, "enable", "NVIDIA's guide recommends it always"),
}
FOLDERS = ("--model_dir", "--output_dir", "--checkpoint_dir")


@pytest.mark.parametrize("name", catalogue_recipes())
def test_the_catalogue_is_accepted_without_a_warning(name):
    assert catalogue_plan(name).problems == ()


def test_qwen_int4_matches_the_tutorial_that_works_on_real_hardware(reference):
    (tutorial,) = [text for path in (reference / "tutorials").iterdir() if "AKS" in (text := path.read_text())]
    lines = re.findall(r"^run (python3 /app/examples.*|trtllm-build .*)", tutorial.replace("\\\n", ""), re.M)
    steps = catalogue_plan("qwen2.5-7b-int4").accepted.steps
    found = {}
    for theirs, ours in zip(map(shlex.split, lines), (step.command for step in steps), strict=True):
        assert tuple(theirs[:2]) == ours[:2]
        known, planned = ({flag: value or "on" for flag, value in flags_of(line).items()} for line in (theirs, ours))
        assert known.keys() <= planned.keys()
        found |= {f: (known.get(f), planned[f]) for f in planned if known.get(f) != planned[f] and f not in FOLDERS}
    assert found == {flag: row[:2] for flag, row in DIFFERENCES.items()}


def test_the_split_is_made_at_conversion_and_every_limit_is_passed():
    convert, build = (flags_of(step.command) for step in catalogue_plan("llama3-70b").accepted.steps)
    assert (convert["--tp_size"], convert["--pp_size"], build["--workers"]) == ("2", "2", "4")
    assert {"--max_batch_size", "--max_seq_len", "--max_num_tokens", "--max_input_len"} <= build.keys()


@pytest.mark.parametrize(("gpu", "fused"), [("h100", True), ("h100-pcie", False), ("rtx-4090", False)])
def test_the_fused_all_reduce_is_only_for_nvlink(gpu, fused):
    build = plan_of({"config.json": CONFIG}, gpu=gpu, tensor_parallel=2).accepted.steps[1].command
    assert ("--reduce_fusion" in build) == fused


@pytest.mark.parametrize(
    ("architecture", "model_type"), [("GemmaForCausalLM", "gemma"), ("Starcoder2ForCausalLM", "starcoder2")]
)
def test_converters_that_would_load_onto_the_gpu_are_kept_on_the_cpu(architecture, model_type):
    documents = with_config({"config.json": CONFIG}, **family(architecture, model_type))
    assert "--load_model_on_cpu" in plan_of(documents).accepted.steps[0].command


def test_a_modelopt_export_is_known_by_its_second_file_and_is_not_calibrated():
    design = plan_of(published("Llama-3.1-70B-Instruct-FP8"), tensor_parallel=2).accepted
    assert {"--use_fp8", "--fp8_kv_cache"} <= set(design.steps[0].command)
    assert (design.calibration, design.memory.kv_bytes_per_token_all_ranks) == (None, 160 * 1024)


def test_the_toolchain_knows_every_quantization_and_architecture_that_an_entry_may_name():
    assert set(QUANTIZATIONS) == set(METHODS)
    assert set(SUPPORT) == {name for name, layout in ARCHITECTURES.items() if layout.laid_out}
    assert {*SUPPORT, *pytorch_families.SUPPORT} == set(ARCHITECTURES)


def accepted_steps(architecture, release):
    """The steps of a tiny model, over every precision and a few splits."""
    documents = with_config({"config.json": CONFIG}, **family(architecture, "any"), head_dim=64)
    documents = with_config(documents, num_local_experts=4 if re.search("(?i)moe|mixtral", architecture) else None)
    choices = [{"quantization": name, "gpu": "b200" if name == "nvfp4" else "h100"} for name in QUANTIZATIONS]
    choices += [{}, {"kv_cache_dtype": "fp8"}, {"kv_cache_dtype": "int8"}]
    choices += [{"tensor_parallel": 2}, {"pipeline_parallel": 2}]
    plans = [plan_of(documents, triton=release, **choice) for choice in choices]
    return [step for plan in plans if plan.ok for step in plan.accepted.steps]


@pytest.mark.parametrize("contract", flags.CONTRACTS)
@pytest.mark.parametrize("converter", flags.FAMILIES)
def test_the_probe_accepts_each_familys_commands_by_the_help_of_the_stand_ins_tools(converter, contract):
    helps = {tool: flags.parser(tool, contract).format_help() for tool in flags.TOOLS}
    architectures = [name for name, support in SUPPORT.items() if support.family == converter]
    calls = {call_of(step.command) for name in architectures for step in accepted_steps(name, contract)}
    assert {tool for tool, _ in calls} == {f"{converter}/convert_checkpoint.py", "quantize.py", "trtllm-build"}
    for tool, arguments in calls:
        assert list(unknown_arguments(arguments, helps[tool])) == [], tool


def test_choices_that_are_printed_as_members_of_an_enum_are_still_checked():
    text = flags.parser("gemma/convert_checkpoint.py", "25.08").format_help()
    assert "{CheckpointType.jax,CheckpointType.keras,CheckpointType.torch,CheckpointType.hf}" in text
    reasons = [reason for value in ("hf", "gguf") for reason, _ in unknown_arguments(["--ckpt-type", value], text)]
    assert reasons == ["does not take `gguf` for --ckpt-type"]


HELP = """usage: tool [-h] [--dtype {auto,float16}] [--precision [{int8,int4}]] [--model-dir DIR]
  --smoothquant SMOOTHQUANT, -sq SMOOTHQUANT
  --tokens_per_block TOKENS_PER_BLOCK"""


@pytest.mark.parametrize(
    ("arguments", "reasons"),
    [
        ("--dtype auto --precision --model-dir /model -sq 0.5 --tokens_per_block=8", []),
        ("--tokens_per_blok 8", ["has no flag --tokens_per_blok"]),
        (
            "--dtype=bfloat16 --precision int2",
            ["does not take `bfloat16` for --dtype", "does not take `int2` for --precision"],
        ),
    ],
)
def test_arguments_are_checked_against_a_tools_help(arguments, reasons):
    assert [reason for reason, _ in unknown_arguments(arguments.split(), HELP)] == reasons
