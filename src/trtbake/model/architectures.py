"""Model architectures, by the first name under `architectures` in config.json.

The layout fields say which tensors a layer has, which is what the parameter count needs.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Architecture:
    gated_mlp: bool = True
    norms_per_layer: int = 2
    norm_bias: bool = False
    query_key_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    learned_positions: bool = False
    head_bias: bool = False
    tied_by_default: bool = False
    default_head_size: int | None = None
    # Every Nth layer sees the whole context and the rest a window. None: all layers are alike.
    full_attention_every: int | None = None
    # Whether `sliding_window` applies where config.json lacks `use_sliding_window`.
    window_by_default: bool = True


_PLAIN = Architecture()
_QWEN2 = Architecture(qkv_bias=True, window_by_default=False)
_QWEN3 = Architecture(query_key_norm=True, window_by_default=False)
_GEMMA = Architecture(tied_by_default=True, default_head_size=256)
_BIASED = Architecture(gated_mlp=False, norm_bias=True, qkv_bias=True, output_bias=True, mlp_bias=True)
_GPT2 = replace(_BIASED, learned_positions=True, tied_by_default=True)

ARCHITECTURES = {
    "LlamaForCausalLM": _PLAIN,
    "MistralForCausalLM": _PLAIN,
    "MixtralForCausalLM": _PLAIN,
    "Qwen2ForCausalLM": _QWEN2,
    "Qwen2MoeForCausalLM": _QWEN2,
    "Qwen3ForCausalLM": replace(_QWEN3, default_head_size=128),
    "Qwen3MoeForCausalLM": _QWEN3,
    "GemmaForCausalLM": _GEMMA,
    "Gemma2ForCausalLM": replace(_GEMMA, norms_per_layer=4, full_attention_every=2),
    "Gemma3ForCausalLM": replace(_GEMMA, norms_per_layer=4, query_key_norm=True, full_attention_every=6),
    "PhiForCausalLM": replace(_BIASED, norms_per_layer=1, head_bias=True),
    "Phi3ForCausalLM": _PLAIN,
    "PhiMoEForCausalLM": Architecture(norm_bias=True),
    "GPT2LMHeadModel": _GPT2,
    "GPTBigCodeForCausalLM": _GPT2,
    "Starcoder2ForCausalLM": replace(_BIASED, tied_by_default=True),
    "NemotronForCausalLM": Architecture(gated_mlp=False, norm_bias=True),
}
