"""Tell from a model's JSON files how its weights are already quantized."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtbake.model.config import Config

# The only size that TensorRT-LLM has kernels for.
FP8_BLOCK = [128, 128]
# What TensorRT-LLM reads of compressed-tensors, as the settings of the weights and of the activations.
COMPRESSED_FORMS: dict[str, tuple[Config, Config]] = {
    "fp8 by channel": ({"strategy": "channel"}, {"strategy": "token"}),
    "fp8 blocks": ({"strategy": "block", "block_structure": FP8_BLOCK}, {"strategy": "group", "group_size": 128}),
}
# It would take 8-bit integers for FP8, since it never looks at the type.
COMPRESSED_FP8 = {"num_bits": 8, "type": "float"}


@dataclass(frozen=True)
class Prequantized:
    """How the source's weights are already quantized."""

    method: str
    details: Mapping[str, Any]

    @property
    def kv_cache_dtype(self) -> str | None:
        return "fp8" if self.details.get("kv_cache_quant_algo") == "FP8" else None


def read_format(documents: Mapping[str, Config]) -> Prequantized | None:
    # ModelOpt's older exports say nothing in config.json.
    if isinstance(details := documents.get("hf_quant_config.json", {}).get("quantization"), dict):
        return Prequantized(f"modelopt {details.get('quant_algo')}".lower(), details)
    config = documents["config.json"]
    for details in (config.get("quantization_config"), _at(config, "text_config", "quantization_config")):
        if isinstance(details, dict):
            method = _method(details, documents)
            return Prequantized(_fp8_form(method, details) or method, details)
    # TensorRT-LLM's PyTorch backend reads neither of these.
    for details in (config.get("compression_config"), config.get("quantization")):
        if isinstance(details, dict):
            return Prequantized(_method(details, documents), details)
    if "quantize_config.json" in documents or "quant_config.json" in documents:
        return Prequantized("one that config.json does not declare", {})
    return None


def _at(document: Any, *path: str) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def _method(details: Config, documents: Mapping[str, Config]) -> str:
    method = str(details.get("quant_method", "unnamed")).lower()
    if method == "gptq" and (layout := _other_gptq_layout(details, documents.get("quantize_config.json", {}))):
        return f"gptq in the {layout} layout"
    return method


def _fp8_form(method: str, details: Config) -> str | None:
    if method == "fp8" and (block := details.get("weight_block_size")):
        return "fp8 blocks" if block == FP8_BLOCK else "fp8 in blocks other than 128 x 128"
    if method == "compressed-tensors" and (form := _compressed_form(details.get("config_groups"))):
        return f"{method} {form}"
    return None


def _compressed_form(groups: Any) -> str | None:
    """TensorRT-LLM reads only `group_0` and applies it to all, so the others must be alike."""
    if not _at(groups, "group_0"):
        return None
    for form, (weights, inputs) in COMPRESSED_FORMS.items():
        wanted = {"weights": {**COMPRESSED_FP8, **weights}, "input_activations": inputs}
        if all(
            _at(group, part, key) == value
            for group in groups.values()
            for part, settings in wanted.items()
            for key, value in settings.items()
        ):
            return form
    return None


def _other_gptq_layout(*settings: Config) -> str | None:
    """Version 2 stores other zero points and Marlin packs in another order, and both call themselves gptq."""
    for details in settings:
        stated = details.get("checkpoint_format") or details.get("format") or "gptq"
        if (layout := "marlin" if details.get("is_marlin_format") else str(stated).lower()) != "gptq":
            return layout
    return None
