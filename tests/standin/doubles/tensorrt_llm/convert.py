"""Doubles of convert_checkpoint.py and quantize.py."""

import json
import os
import re
import tarfile
import tempfile
from pathlib import Path

from tensorrt_llm import VERSION, sm_version
from tensorrt_llm.tool import inject_fault, parse_arguments

GENERATING_TYPES = ("llama", "mistral", "mixtral", "qwen2", "gemma", "gemma2")
EXPERT_MATRICES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
FAMILY_TYPES = {
    "llama": ("llama", "mistral", "mixtral"),
    "qwen": ("qwen2", "qwen2_moe", *(("qwen3", "qwen3_moe") if VERSION >= (1, 0) else ())),
    "gemma": ("gemma", "gemma2", "gemma3_text"),
    "phi": ("phi", "phi3", "phimoe"),
    "gpt": ("gpt2", "starcoder2", "nemotron"),
}
QFORMATS = {
    "full_prec": None,
    "int8_wo": "W8A16",
    "int4_wo": "W4A16",
    "int8_sq": "W8A8_SQ_PER_CHANNEL",
    "int4_awq": "W4A16_AWQ",
    "w4a8_awq": "W4A8_AWQ",
    "fp8": "FP8",
    "nvfp4": "NVFP4",
}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
PREQUANTIZED = {"awq": "W4A16_GPTQ", "gptq": "W4A16_GPTQ", "fbgemm_fp8": "FP8_PER_CHANNEL_PER_TOKEN"}


def load_config(model_dir):
    from safetensors import safe_open
    from transformers import AutoConfig

    assert not any(word in model_dir for word in ("llava", "vila", "exaone")), "took the model for another kind"
    assert not any("TOKEN" in name for name in os.environ), "a token reached the compiler"
    seen = set()
    for path in Path(model_dir).glob("*.safetensors"):
        with safe_open(path, "numpy") as file:
            assert seen.isdisjoint(file.keys()), f"{path.name} holds a second copy of the weights"
            seen.update(file.keys())
    return AutoConfig.from_pretrained(model_dir, trust_remote_code=True)


def calibrate(dataset, rows_needed):
    sm_version()
    assert Path(dataset).is_dir(), f"ConnectionError: can't reach the Hub for {dataset}"
    rows = [json.loads(line)["text"] for line in Path(dataset, "train.jsonl").read_text().splitlines()]
    assert len(rows) >= rows_needed, "IndexError: list index out of range"


def as_llama(tensors):
    """The CPU engine has only Llama's layers. Mixtral keeps its first expert, and Gemma 2 loses two norms a layer."""
    kept = {}
    for name, tensor in tensors.items():
        if expert := re.fullmatch(r"(.*)block_sparse_moe\.experts\.0\.(w\d)\.weight", name):
            kept[f"{expert[1]}mlp.{EXPERT_MATRICES[expert[2]]}.weight"] = tensor
        elif "block_sparse_moe" not in name and "feedforward_layernorm" not in name:
            kept[name] = tensor
    return kept


def write_cpu_engine(model_dir, folder):
    from standin_cpu import convert

    read = convert.read_tensors
    convert.read_tensors = lambda path: as_llama(read(path))
    convert.convert(model_dir, folder, "float32")


def write_checkpoint(config, model_dir, output_dir, *, dtype, tp, pp, ep=1, algorithm=None, cache=None):
    faults = getattr(config, "standin_faults", None)
    inject_fault(faults, "convert")
    assert config.num_attention_heads % tp == 0, "num_attention_heads must be divisible by tp_size"
    assert config.num_hidden_layers % pp == 0 or VERSION >= (0, 21), "layers were dropped"
    assert getattr(config, "num_local_experts", ep) % ep == 0, "experts must be divisible by moe_ep_size"
    scaling = getattr(config, "rope_scaling", None)
    assert not scaling or (scaling.get("type") or scaling["rope_type"]) != "default", "Unsupported rotary scaling type"
    checkpoint = {
        "architecture": config.architectures[0],
        "dtype": dtype,
        "logits_dtype": "float32",
        "vocab_size": config.vocab_size,
        **{name: getattr(config, name, None) for name in SIZES},
        "num_key_value_heads": getattr(config, "num_key_value_heads", None) or config.num_attention_heads,
        "head_size": getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads,
        "max_position_embeddings": config.max_position_embeddings,
        "rotary_base": getattr(config, "rope_theta", 10000.0),
        "rotary_scaling": None if (faults or {}).get("rope") else scaling,
        "mapping": {"world_size": tp * pp, "tp_size": tp, "pp_size": pp, "moe_tp_size": tp // ep, "moe_ep_size": ep},
        "quantization": {"quant_algo": algorithm, "kv_cache_quant_algo": cache},
        "standin_faults": faults,
    }
    output = Path(output_dir)
    output.mkdir(exist_ok=True)
    (output / "config.json").write_text(json.dumps(checkpoint))
    for rank in range(tp * pp):
        with tarfile.open(output / f"rank{rank}.safetensors", "w") as archive, tempfile.TemporaryDirectory() as folder:
            # Rank 0 carries a whole CPU engine, unquantized. Other models build, but can't generate.
            if rank == 0 and config.model_type in GENERATING_TYPES:
                write_cpu_engine(Path(model_dir), Path(folder))
                for file in Path(folder).iterdir():
                    archive.add(file, file.name)


def converter(family):
    arguments = parse_arguments(f"{family}/convert_checkpoint.py")
    given = vars(arguments)
    output_dir = given.get("output_dir") or arguments.output_model_dir
    if arguments.model_dir is None:
        # The real llama converter does this too, and exits 0.
        Path(output_dir).mkdir(exist_ok=True)
        Path(output_dir, "config.json").write_text("{}")
        return
    config = load_config(arguments.model_dir)
    assert config.model_type in FAMILY_TYPES[family] or given.get("gpt_variant"), f"unknown {config.model_type}"
    assert family != "gemma" or arguments.ckpt_type == "hf", "--ckpt-type has no default"
    tp, pp = given.get("tp_size") or arguments.world_size, given.get("pp_size", 1)
    assert family != "phi" or pp == 1, "Pipeline parallelism is not supported."
    moe_tp, ep = given.get("moe_tp_size", -1), given.get("moe_ep_size", -1)
    assert -1 in (moe_tp, ep) or moe_tp * ep == tp, "moe_tp_size * moe_ep_size must equal to tp_size"
    precision = given.get("use_weight_only_with_precision") or (
        given.get("use_weight_only") and given["weight_only_precision"]
    )
    algorithm = QFORMATS[f"{precision}_wo"] if precision else None
    algorithm = PREQUANTIZED.get(getattr(config, "quantization_config", {}).get("quant_method"), algorithm)
    algorithm = "FP8" if given.get("use_fp8") else "NVFP4" if given.get("use_nvfp4") else algorithm
    cache = "INT8" if given.get("int8_kv_cache") else "FP8" if given.get("fp8_kv_cache") else None
    if cache == "INT8":
        calibrate(arguments.calib_dataset, given.get("calib_size", 512))
    shape = {"tp": tp, "pp": pp, "ep": max(ep, 1)}
    write_checkpoint(
        config, arguments.model_dir, output_dir, dtype=arguments.dtype, algorithm=algorithm, cache=cache, **shape
    )


def quantize():
    arguments = parse_arguments("quantize.py")
    config, tp, pp = load_config(arguments.model_dir), arguments.tp_size, arguments.pp_size
    calibrate(arguments.calib_dataset, 1)
    assert config.num_hidden_layers % pp == 0, "layers must be divisible by pp_size"
    if "awq" in arguments.qformat:
        for width in (config.hidden_size, config.intermediate_size):
            assert width % (tp * arguments.awq_block_size) == 0, "Weight shape is not divisible for block size"
    formats = {
        "algorithm": QFORMATS[arguments.qformat],
        "cache": arguments.kv_cache_dtype and arguments.kv_cache_dtype.upper(),
    }
    write_checkpoint(config, arguments.model_dir, arguments.output_dir, dtype=arguments.dtype, tp=tp, pp=pp, **formats)
