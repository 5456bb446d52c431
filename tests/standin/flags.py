"""The flags that the doubles of TensorRT-LLM's tools take, by studied release.

These are a part of the real tools' flags: all that trtbake passes, and those that its tests give as `extra_args`.
A flag or a choice that may be absent from a release is absent here. The image holds a copy of this file.
"""

import argparse
from enum import Enum

CONTRACTS = ("25.01", "25.08", "26.07")
FAMILIES = ("llama", "qwen", "gemma", "phi", "gpt")
TOOLS = ("trtllm-build", "quantize.py", *(f"{family}/convert_checkpoint.py" for family in FAMILIES))
SWITCH = {"action": "store_true"}
PLUGIN_TYPES = "auto float16 float32 bfloat16 int32"
LORA_MODULES = """
    attn_qkv attn_q attn_k attn_v attn_dense mlp_h_to_4h mlp_4h_to_h mlp_gate cross_attn_qkv cross_attn_q cross_attn_k
    cross_attn_v cross_attn_dense moe_h_to_4h moe_4h_to_h moe_gate moe_router mlp_router
"""
SPECULATION_MODES = "draft_tokens_external lookahead_decoding medusa explicit_draft_tokens eagle"


class CheckpointType(str, Enum):  # noqa: UP042 - a StrEnum would print its bare values in the help
    jax = "jax"
    keras = "keras"
    torch = "torch"
    hf = "hf"


def text(default=None, **more):
    return {"default": default, **more}


def number(default=None, **more):
    return {"type": int, "default": default, **more}


def one_of(choices, default=None, **more):
    """Some tools list None itself as a choice, so their help offers a `None` that they don't take."""
    return {"choices": [None if word == "None" else word for word in choices.split()], "default": default, **more}


def toggle(on):
    return one_of("enable disable", "enable" if on else "disable")


DTYPE = one_of("auto float16 bfloat16 float32", "auto")
SPLIT = {"--model_dir": text(), "--dtype": DTYPE, "--tp_size": number(1), "--pp_size": number(1)}
EXPERTS = {"--moe_tp_size": number(-1), "--moe_ep_size": number(-1)}


def _builder(contract):
    early = contract == "25.01"
    return {
        "--checkpoint_dir": text(),
        "--output_dir": text("engine_outputs"),
        "--max_batch_size": number(2048),
        "--max_input_len": number(1024),
        "--max_seq_len --max_decoder_seq_len": number(),
        "--max_beam_width": number(1),
        # The real help names flags in its prose too.
        "--max_num_tokens": number(8192, help="Counts no padding, unless ``--remove_input_padding disable``."),
        "--opt_num_tokens": number(),
        # The real tool checks this value in a function, so its help lists no choices.
        "--kv_cache_type": text(),
        "--output_timing_cache": text("model.cache"),
        "--fast_build": SWITCH,
        "--workers": number(1),
        "--logits_dtype": one_of("float16 float32"),
        "--gather_context_logits": SWITCH,
        "--gather_generation_logits": SWITCH,
        "--lora_dir": text(nargs="+"),
        "--lora_plugin": one_of(f"{PLUGIN_TYPES} disable", "disable"),
        "--lora_target_modules": one_of(LORA_MODULES, nargs="+"),
        "--max_lora_rank": number(64),
        "--speculative_decoding_mode": one_of(SPECULATION_MODES),
        "--max_draft_len": number(0),
        "--gemm_plugin": one_of(f"{PLUGIN_TYPES} fp8 nvfp4 disable"),
        "--remove_input_padding": toggle(True),
        "--reduce_fusion": toggle(False),
        "--user_buffer": toggle(False),
        "--multiple_profiles": toggle(False),
        "--tokens_per_block": number(64 if early else 32),
        "--use_paged_context_fmha": toggle(not early),
        "--use_fp8_context_fmha": toggle(not early),
    }


def _quantizer(contract):
    newer = {"25.01": "", "25.08": "nvfp4", "26.07": "nvfp4 fp8_pc_pt"}[contract]
    return {
        **SPLIT,
        "--output_dir": text("exported_model"),
        "--qformat": one_of(f"{newer} fp8 int8_sq int4_awq w4a8_awq int8_wo int4_wo full_prec", "full_prec"),
        "--kv_cache_dtype": one_of("int8 fp8 None"),
        "--awq_block_size": number(128),
        "--calib_dataset": text("cnn_dailymail"),
        "--calib_size": number(512),
        "--batch_size": number(1),
    }


def _gemma(contract):
    """This converter alone has hyphens in its flags. Only the latest takes the others' spellings as well."""

    def spelled(flag, other):
        return f"{flag} {other}" if contract == "26.07" else flag

    precisions = one_of("int8 int4 w4a8_awq w4a16_awq")
    return {
        "--ckpt-type": {"type": CheckpointType, "choices": list(CheckpointType)},
        spelled("--model-dir", "--model_dir"): text(required=True),
        spelled("--output-model-dir", "--output_dir"): text(required=True),
        spelled("--use-weight-only-with-precision", "--weight_only_precision"): precisions,
        "--world-size": number(1),
        "--dtype": DTYPE,
        "--load_model_on_cpu": SWITCH,
    }


def _converter(family):
    more_precisions = {"llama": "int8_gptq int4_gptq int4_awq", "qwen": "int4_gptq"}.get(family, "")
    shared = {
        **SPLIT,
        "--output_dir": text("tllm_checkpoint"),
        "--workers": number(1),
        "--use_weight_only": SWITCH,
        # Its value may be left out, so the help has its choices in brackets.
        "--weight_only_precision": one_of(f"int8 int4 {more_precisions}", "int8", nargs="?"),
    }
    if family == "phi":
        return shared | EXPERTS
    shared |= dict.fromkeys(("--int8_kv_cache", "--load_model_on_cpu", "--use_parallel_embedding"), SWITCH)
    shared["--smoothquant -sq"] = {"type": float}
    if family == "gpt":
        variants = one_of("None gpt2 santacoder starcoder starcoder2 persimmon kosmos-2 nemotron")
        return shared | {"--calib_dataset": text("lambada"), "--gpt_variant": variants}
    shared |= {**EXPERTS, "--calib_dataset": text("ccdv/cnn_dailymail"), "--group_size": number(128)}
    shared["--per_group"] = SWITCH
    if family == "qwen":
        return shared | {"--model_dir": text(required=True)}
    switches = ("--fp8_kv_cache", "--use_fp8", "--use_fp8_rowwise", "--use_nvfp4", "--load_by_shard")
    return shared | {"--calib_size": number(512), **dict.fromkeys(switches, SWITCH)}


def options(tool, contract):
    """argparse's options for each flag. A key holds all spellings of one flag."""
    special = {"trtllm-build": _builder, "quantize.py": _quantizer, "gemma/convert_checkpoint.py": _gemma}
    return special[tool](contract) if tool in special else _converter(tool.partition("/")[0])


def parser(tool, contract):
    formatter = argparse.ArgumentDefaultsHelpFormatter if tool == "trtllm-build" else argparse.HelpFormatter
    made = argparse.ArgumentParser(prog=tool.rpartition("/")[2], formatter_class=formatter)
    for names, settings in options(tool, contract).items():
        made.add_argument(*names.split(), **settings)
    return made
