"""A double of trtllm-build. An "engine" is a line of JSON followed by the checkpoint's bytes."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

from tensorrt_llm import VERSION, __version__, sm_version
from tensorrt_llm.tool import inject_fault, parse_arguments

FP8_ACTIVATIONS = ("FP8", "W4A8_AWQ", "NVFP4")
INTEGER_KERNELS = ("W8A16", "W4A16", "W4A16_AWQ", "W4A16_GPTQ", "W4A8_AWQ", "W8A8_SQ_PER_CHANNEL")
WITHOUT_LORA = ("NVFP4", "FP8_PER_CHANNEL_PER_TOKEN")
QKV = ("attn_q", "attn_k", "attn_v")


def lora_config(arguments, algorithm):
    """Without the plugin the other flags do nothing."""
    if arguments.lora_plugin == "disable":
        return {"lora_dir": [], "max_lora_rank": 64, "lora_target_modules": []}
    modules = arguments.lora_target_modules
    assert modules, "lora_target_modules is empty."
    assert algorithm not in WITHOUT_LORA, "lora is not supported on this layer now"
    missing = [name for name in QKV if name not in modules] if set(QKV) & set(modules) else []
    return {"lora_dir": [], "max_lora_rank": arguments.max_lora_rank, "lora_target_modules": modules + missing}


def main():
    arguments, sm = parse_arguments("trtllm-build"), sm_version()
    model = json.loads(Path(arguments.checkpoint_dir, "config.json").read_text())
    faults = model["standin_faults"] or {}
    output = Path(arguments.output_dir)
    output.mkdir(exist_ok=True)
    (output / "rank0.engine").write_text("half an engine")
    inject_fault(faults, "build")
    Path(arguments.output_timing_cache).write_text("written to the working folder")

    algorithm, cache = model["quantization"]["quant_algo"], model["quantization"]["kv_cache_quant_algo"]
    assert sm >= {"FP8": 89, "W4A8_AWQ": 89, "NVFP4": 100}.get(algorithm, 80), f"{algorithm} needs a newer GPU"
    assert not 100 <= sm < 120 or (algorithm not in INTEGER_KERNELS and cache != "INT8"), "not supported on SM >= 100"
    assert arguments.multiple_profiles == "disable" or arguments.opt_num_tokens is None, "conflicting flags"
    paged = arguments.use_paged_context_fmha == "enable"
    if paged and (cache == "INT8" or (cache == "FP8" and algorithm not in FP8_ACTIVATIONS) or faults.get("unpaged")):
        assert VERSION >= (0, 19), "Paged Context FMHA doesn't work with this KV cache."
        print("[W] Paged Context FMHA is disabled.")
        paged = False

    length = arguments.max_seq_len or model["max_position_embeddings"]
    build = {
        "max_batch_size": faults.get("batch", arguments.max_batch_size),
        "max_input_len": min(arguments.max_input_len, length),
        "max_seq_len": length,
        "max_num_tokens": max(
            min(arguments.max_num_tokens, length * arguments.max_batch_size), arguments.tokens_per_block
        ),
        "max_beam_width": arguments.max_beam_width,
        "kv_cache_type": "PAGED",
        "max_draft_len": arguments.max_draft_len,
        "lora_config": lora_config(arguments, algorithm),
        "plugin_config": {
            "use_paged_context_fmha": paged,
            "tokens_per_block": arguments.tokens_per_block,
            "lora_plugin": None if arguments.lora_plugin == "disable" else arguments.lora_plugin,
        },
    }
    if arguments.speculative_decoding_mode:
        build["max_seq_len"] += arguments.max_draft_len
        build["max_num_tokens"] = max(build["max_num_tokens"], build["max_batch_size"] * (arguments.max_draft_len + 1))
    model["logits_dtype"] = arguments.logits_dtype or model["logits_dtype"]
    config = {"version": __version__, "pretrained_config": model, "build_config": build}
    (output / "config.json").write_text(json.dumps(config))
    for rank in range(model["mapping"]["world_size"]):
        checkpoint = Path(arguments.checkpoint_dir, f"rank{rank}.safetensors")
        with (output / f"rank{rank}.engine").open("wb") as engine, checkpoint.open("rb") as weights:
            engine.write(json.dumps({"standin": True, "sm": sm, "tensorrt": version("tensorrt")}).encode() + b"\n")
            shutil.copyfileobj(weights, engine)
