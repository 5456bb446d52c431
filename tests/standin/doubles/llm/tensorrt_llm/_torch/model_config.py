"""Read a checkpoint's config and its number format, and refuse what the real loader or its kernels refuse."""

import json
import os
import tempfile
from pathlib import Path

from filelock import FileLock
from tensorrt_llm import sm_version
from tensorrt_llm._torch.models.modeling_utils import MODEL_CLASS_MAPPING

# The SMs that have kernels for each format.
FORMATS = {
    "FP8": (89, 90, 100, 103, 120),
    "FP8_BLOCK_SCALES": (90, 100, 103),
    "FP8_PER_CHANNEL_PER_TOKEN": (90,),
    "NVFP4": (100, 103, 120),
    "W4A16_MXFP4": (90, 100, 103, 120),
    "W4A16_AWQ": (80, 86, 89, 90),
    "W4A8_AWQ": (89, 90),
}
HYBRIDS = ("NemotronHForCausalLM", "Qwen3NextForCausalLM")


def _compressed_tensors(stated):
    weights, inputs = (stated["config_groups"]["group_0"][part] for part in ("weights", "input_activations"))
    # It never asks whether the eight bits are integers.
    match weights["num_bits"], weights["strategy"], inputs["strategy"]:
        case 8, "channel", "token":
            return "FP8_PER_CHANNEL_PER_TOKEN"
        case 8, "block", "group" if inputs["group_size"] == 128:
            return "FP8_BLOCK_SCALES"
    raise ValueError(f"Unsupported compressed-tensors scheme: {weights}")


def quantization(folder):
    """The formats of the weights and of the KV cache."""
    if (path := folder / "hf_quant_config.json").exists():
        stated = json.loads(path.read_text())["quantization"]
        algorithm = "FP8_BLOCK_SCALES" if stated.get("quant_algo") == "fp8_pb_wo" else stated.get("quant_algo")
        if algorithm not in FORMATS:
            raise ValueError(f"{algorithm!r} is not a valid QuantAlgo")
        return algorithm, stated.get("kv_cache_quant_algo")
    match json.loads((folder / "config.json").read_bytes()).get("quantization_config"):
        case None:
            return None, None
        case {"quant_method": "fp8", "weight_block_size": [_, *_] as block}:
            assert block == [128, 128], "FP8 blocks must be 128 by 128"
            return "FP8_BLOCK_SCALES", None
        case {"quant_method": "mxfp4"}:
            return "W4A16_MXFP4", None
        case {"quant_method": "compressed-tensors"} as stated:
            return _compressed_tensors(stated), None
        case stated:
            raise NotImplementedError(f"Unsupported quantization_config: {stated}.")


def _read_under_lock(path):
    """Only a missing permission is forgiven. A read-only file system is another error."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    modules = os.environ.get("HF_MODULES_CACHE") or Path(os.environ.get("HF_HOME") or caches / "huggingface", "modules")
    try:
        with FileLock(Path(modules, "_remote_code.lock")):
            return json.loads(path.read_bytes())
    except PermissionError:
        with FileLock(Path(tempfile.gettempdir(), "_remote_code.lock")):
            return json.loads(path.read_bytes())


class ModelConfig:
    def __init__(self, args):
        self.folder = Path(args.model)
        self.stated = _read_under_lock(self.folder / "config.json")
        self.text = self.stated | self.stated.get("text_config", {})
        # STANDIN_FAULTS lets a test break an image that was built without any.
        self.faults = (self.stated.get("standin_faults") or {}) | json.loads(os.environ.get("STANDIN_FAULTS", "{}"))
        self.algorithm, self.cache_algorithm = quantization(self.folder)
        self.vocab_size = self.text.get("vocab_size", 262208)
        positions = self.text.get("max_position_embeddings", 131072)
        scaling = self.text.get("rope_scaling") or {}
        if scaling.get("type", scaling.get("rope_type")) not in ("su", "longrope", "llama3", "yarn"):
            positions = int(positions * scaling.get("factor", 1))
        # A longer one is cut, with no more than a warning.
        self.max_seq_len = min(args.max_seq_len or positions, positions)
        self._check(args)

    def _check(self, args):
        architecture, sm, cache = self.stated["architectures"][0], sm_version(), args.kv_cache_config
        # The name of an EAGLE3 head's architecture is passed over.
        if architecture not in MODEL_CLASS_MAPPING and "draft_vocab_size" not in self.stated:
            raise ValueError(f"Unknown architecture for AutoModelForCausalLM: {architecture}")
        if self.algorithm and sm not in FORMATS[self.algorithm]:
            raise RuntimeError(f"no {self.algorithm} kernel for SM {sm}")
        if cache.dtype not in ("auto", "fp8", "nvfp4"):
            raise ValueError(f"invalid type for the KV cache: {cache.dtype}")
        if cache.dtype != "auto" and self.cache_algorithm not in (None, cache.dtype.upper()):
            raise RuntimeError(f"the checkpoint's KV cache is {self.cache_algorithm}, not {cache.dtype}")
        assert architecture not in HYBRIDS or not cache.enable_block_reuse, "a hybrid cache needs block reuse off"
        assert args.moe_config.backend != "TRTLLM" or sm in (100, 103), f"no TRTLLM MoE kernel for SM {sm}"
        ranks, heads = args.tensor_parallel_size, self.text.get("num_attention_heads", 0)
        assert args.enable_attention_dp or heads % ranks == 0, "num_attention_heads must be divisible by tp_size"
        experts = [size for size in (args.moe_tensor_parallel_size, args.moe_expert_parallel_size) if (size or 0) > 0]
        assert len(experts) < 2 or experts[0] * experts[1] == ranks, "moe_tp_size * moe_ep_size must equal tp_size"
        assert args.dtype in ("auto", "float16", "bfloat16", "float32"), f"Unsupported dtype: {args.dtype}"
