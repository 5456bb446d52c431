"""The same config.json in the spellings of transformers 4, which would ignore the newer ones silently."""

from collections.abc import Callable
from typing import Any

from trtbake.model.config import Config, Section
from trtbake.model.rope import rope_type, stated_rope
from trtbake.model.shape import Shape
from trtbake.model.spellings import layer_letters

Draft = dict[str, Any]


def restated_config(original: Config, shape: Shape) -> Draft:
    config = _with_older_dtype(original)
    if config["architectures"][0] != shape.architecture:
        config["architectures"] = [shape.architecture]
    if not shape.multimodal:
        return _language_model(config, shape)
    text = config["text_config"] = _language_model(_with_older_dtype(config["text_config"]), shape)
    # TensorRT-LLM looks for the first only in `text_config`, and for the second only outside it.
    if "tie_word_embeddings" in config and text.get("tie_word_embeddings", shape.layout.tied_by_default) != shape.tied:
        text["tie_word_embeddings"] = shape.tied
    if text.get("quantization_config") and not config.get("quantization_config"):
        config["quantization_config"] = text["quantization_config"]
    if config.get("vision_config"):
        tower = config["vision_config"] = _with_older_dtype(config["vision_config"])
        if isinstance(rope := tower.pop("rope_parameters", None), dict) and "rope_theta" in rope:
            tower["rope_theta"] = rope["rope_theta"]
    return config


def _with_older_dtype(original: Config) -> Draft:
    config = dict(original)
    if "dtype" in config:
        config["torch_dtype"] = config.pop("dtype")
    return config


def _language_model(config: Draft, shape: Shape) -> Draft:
    _, scaling = stated_rope(Section(config))
    newer = config.pop("rope_parameters", None) or {}
    if newer:
        config |= {"rope_theta": shape.rope_theta} if shape.rope_theta else {}
        config |= {key: newer[key] for key in ("partial_rotary_factor",) if key in newer}
    if local_theta := (newer.get("sliding_attention") or {}).get("rope_theta"):
        config["rope_local_base_freq"] = local_theta
    if newer or config.get("rope_scaling"):
        # Qwen3-VL keeps the axes of its positions there, also where it scales nothing.
        is_kept = rope_type(scaling) != "default" or (shape.multimodal and "mrope_section" in scaling)
        config["rope_scaling"] = scaling if is_kept else None
    if "_sliding_window_pattern" in config:
        config.setdefault("sliding_window_pattern", config["_sliding_window_pattern"])
    if restate := OWN_KEYS.get(shape.architecture):
        restate(config, shape)
    return config


def _long_rope(config: Draft, shape: Shape) -> None:
    """Phi-3's configuration class refuses any key but these three."""
    if not (scaling := shape.rope_scaling):
        return
    factors = {key: scaling.get(key) for key in ("short_factor", "long_factor")}
    config["rope_scaling"] = {"type": scaling.get("type", "longrope"), **factors}
    if original := scaling.get("original_max_position_embeddings"):
        config.setdefault("original_max_position_embeddings", original)


def _expert_count(config: Draft, shape: Shape) -> None:
    if "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")


def _attention_interval(config: Draft, shape: Shape) -> None:
    """TensorRT-LLM lays out its cache by this key, and transformers saves only `layer_types`."""
    _expert_count(config, shape)
    first = next((number for number, layer in enumerate(shape.stack) if layer.cache_elements), shape.layers)
    config.setdefault("full_attention_interval", first + 1)


def _layer_pattern(config: Draft, shape: Shape) -> None:
    """TensorRT-LLM's own class for this configuration has no defaults, and derives nothing."""
    config["hybrid_override_pattern"] = layer_letters(Section(config))
    config |= {key: value for key, value in shape.layout.defaults.items() if key not in config}
    config |= {"num_hidden_layers": shape.layers, "head_dim": shape.head_size, "tie_word_embeddings": shape.tied}


OWN_KEYS: dict[str, Callable[[Draft, Shape], None]] = {
    "Phi3ForCausalLM": _long_rope,
    "Qwen3MoeForCausalLM": _expert_count,
    "Qwen3VLMoeForConditionalGeneration": _expert_count,
    "Qwen3NextForCausalLM": _attention_interval,
    "NemotronHForCausalLM": _layer_pattern,
}
