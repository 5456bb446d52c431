"""`extra_args` and `triton_parameters` may add to the plan, but never contradict it."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia import rules
from trtbake.toolchains.trtllm.parameters import PLANNED, planned_for_features


def _owned_by(key: str | None, flags: str) -> dict[str, str | None]:
    return dict.fromkeys((f"--{flag}" for flag in flags.split()), key)


# Flags that the plan passes, or that would undo one that it passes, with the key that stands for them.
OWNED_FLAGS = {
    "convert": {
        **_owned_by("source", "model_dir model-dir meta_ckpt_dir nemo_ckpt_path quant_ckpt_path ckpt-type"),
        **_owned_by("dtype", "dtype"),
        **_owned_by("tensor_parallel", "tp_size world-size cp_size"),
        **_owned_by("pipeline_parallel", "pp_size"),
        **_owned_by("expert_parallel", "moe_tp_size moe_ep_size"),
        **_owned_by("kv_cache_dtype", "kv_cache_dtype int8_kv_cache fp8_kv_cache calibrate_kv_cache"),
        **_owned_by("calibration", "calib_dataset calib_size"),
        **_owned_by(
            "quantization",
            "qformat awq_block_size use_weight_only weight_only_precision use-weight-only-with-precision "
            "smoothquant use_smooth_quant use_smooth_quant_plugin use_fp8 use_fp8_rowwise use_nvfp4 enable_fp8",
        ),
        **_owned_by(None, "output_dir output-model-dir workers gpt_variant save_config_only"),
        "-sq": "quantization",
        "-kv": "kv_cache_dtype",
    },
    "build": {
        **_owned_by("max_batch_size", "max_batch_size"),
        **_owned_by("max_seq_len", "max_seq_len max_input_len max_decoder_seq_len"),
        **_owned_by("max_num_tokens", "max_num_tokens opt_num_tokens"),
        **_owned_by("tensor_parallel", "auto_parallel"),
        **_owned_by(
            None,
            "checkpoint_dir output_dir model_config build_config dry_run workers max_beam_width gemm_plugin "
            "use_paged_context_fmha use_fp8_context_fmha multiple_profiles reduce_fusion kv_cache_type "
            "paged_kv_cache",
        ),
    },
}
# The builder's flags that fail with a key of models.yaml, or undo it.
_SPECULATING = "--speculative_decoding_mode --max_draft_len"
CLASHING_FLAGS = {
    "adapters": f"{_SPECULATING} --gemm_swiglu_plugin --low_latency_gemm_swiglu_plugin".split(),
    "speculation": f"{_SPECULATING} --gather_context_logits --gather_all_token_logits --streamingllm".split(),
}
CLASHING_WITH_LOOKAHEAD = ("medusa_choices", "eagle_choices", "sink_token_length")


def _clashing_key(target: Target, flag: str) -> str | None:
    used = (key for key in CLASHING_FLAGS if getattr(target.settings, key))
    return next((key for key in used if any(full.startswith(flag) for full in CLASHING_FLAGS[key])), None)


def extra_args_only_add(target: Target) -> Iterator[Problem]:
    arguments = target.settings.extra_args.model_dump()
    for tool, owned in OWNED_FLAGS.items():
        for flag in (word.partition("=")[0] for word in arguments[tool] if word.startswith("-")):
            # argparse takes any unambiguous start of a flag for the flag.
            meant = flag if flag in owned else next((full for full in owned if full.startswith(flag)), None)
            if "lora" in flag or "dora" in flag:
                reason = f"{flag} would serve the base model: an adapter applies only to requests that send it"
                fix = "Name the adapter as `source`, which merges it, or serve it under `adapters`."
                if target.settings.adapters:
                    reason, fix = f"{flag} is set by the plan", "Remove it, and see `max_adapter_rank`."
            elif meant:
                reason, fix = f"{meant} is set by the plan", rules.instead(owned[meant])
            elif tool == "build" and (key := _clashing_key(target, flag)):
                reason, fix = f"{flag} can't be combined with `{key}`", "Remove it."
            else:
                continue
            yield Problem(f"extra_args.{tool}", reason, fix, candidates=[{"extra_args": None}])


def triton_parameters_only_add(target: Target) -> Iterator[Problem]:
    clashing = dict.fromkeys(CLASHING_WITH_LOOKAHEAD if target.settings.speculation else ())
    yield from rules.triton_parameters_only_add(
        target, {**PLANNED, **clashing, **dict.fromkeys(planned_for_features(target))}
    )


RULES = (extra_args_only_add, triton_parameters_only_add)
