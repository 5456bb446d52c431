"""Convert a Llama, Mistral or Qwen2 model from safetensors to CTranslate2, without PyTorch.

Unlike the rest of this folder it needs libraries: those that the CPU image serves with.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - importing it teaches numpy bfloat16
import numpy
from ctranslate2.specs import Activation, RotaryScalingType, TransformerDecoderModelSpec
from safetensors import safe_open

Tensors = dict[str, Any]


def read_tensors(folder: Path) -> Tensors:
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, framework="numpy") as file:
            for name in file.keys():  # noqa: SIM118 - the handle is no mapping
                tensors[name.removeprefix("model.")] = file.get_tensor(name).astype(numpy.float32)
    return tensors


def empty_spec(config: dict[str, Any]) -> Any:
    heads, scaling = config["num_attention_heads"], config.get("rope_scaling") or {}
    kv_heads = config.get("num_key_value_heads") or heads
    kind = scaling.get("type") or scaling.get("rope_type")
    spec = TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        num_heads_kv=None if kv_heads == heads else kv_heads,
        head_dim=config.get("head_dim"),
        activation=Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # The whole head.
        rotary_interleave=False,
        rotary_base=config.get("rope_theta", 10000),
        rotary_scaling_type={
            None: None,
            "linear": RotaryScalingType.Linear,
            "llama3": RotaryScalingType.Llama3,
        }[kind],
        rotary_scaling_factor=scaling.get("factor", 1),
        original_max_position_embeddings=scaling["original_max_position_embeddings"] if kind == "llama3" else 0,
    )
    if kind == "llama3":
        for layer in spec.decoder.layer:
            layer.self_attention.rotary_low_freq_factor = float(scaling["low_freq_factor"])
            layer.self_attention.rotary_high_freq_factor = float(scaling["high_freq_factor"])
    spec.decoder.scale_embeddings = False
    spec.config.layer_norm_epsilon = config.get("rms_norm_eps", 1e-6)
    # The engine is given token ids, so its vocabulary is the ids written out.
    spec.register_vocabulary([str(token) for token in range(config["vocab_size"])])
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = "0"
    return spec


def fill(spec: Any, tensors: Tensors, *, tied: bool) -> None:
    """Move the tensors into the spec. What stays behind is a feature that was not converted."""

    def linear(target: Any, *names: str) -> None:
        target.weight = numpy.concatenate([tensors.pop(f"{name}.weight") for name in names])
        if f"{names[0]}.bias" in tensors:
            target.bias = numpy.concatenate([tensors.pop(f"{name}.bias") for name in names])

    decoder = spec.decoder
    decoder.embeddings.weight = tensors.pop("embed_tokens.weight")
    decoder.layer_norm.gamma = tensors.pop("norm.weight")
    if tied and "lm_head.weight" not in tensors:
        decoder.projection.weight = decoder.embeddings.weight
    else:
        linear(decoder.projection, "lm_head")
    for index, layer in enumerate(decoder.layer):
        at = f"layers.{index}"
        layer.self_attention.layer_norm.gamma = tensors.pop(f"{at}.input_layernorm.weight")
        linear(layer.self_attention.linear[0], *(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        linear(layer.self_attention.linear[1], f"{at}.self_attn.o_proj")
        layer.ffn.layer_norm.gamma = tensors.pop(f"{at}.post_attention_layernorm.weight")
        linear(layer.ffn.linear_0, f"{at}.mlp.gate_proj")
        linear(layer.ffn.linear_0_noact, f"{at}.mlp.up_proj")
        linear(layer.ffn.linear_1, f"{at}.mlp.down_proj")


def convert(model_dir: Path, output_dir: Path, weight_type: str) -> None:
    config = json.loads((model_dir / "config.json").read_bytes())
    spec, tensors = empty_spec(config), read_tensors(model_dir)
    try:
        fill(spec, tensors, tied=config.get("tie_word_embeddings", False))
    except KeyError as error:
        raise SystemExit(f"the weights lack the tensor {error}, which config.json calls for") from None
    # Rotary buffers follow from the configuration, and a trainer's extra head plays no part in generating.
    if left := sorted(name for name in tensors if name.startswith("layers.") and ".rotary_emb." not in name):
        raise SystemExit(f"the CPU engine does not implement these tensors: {', '.join(left[:5])}")
    spec.validate()
    spec.optimize(quantization=weight_type)
    output_dir.mkdir(parents=True, exist_ok=True)
    spec.save(str(output_dir))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--weight_type", choices=("float32", "int8"), required=True)
    convert(**vars(parser.parse_args()))
