"""Model architectures, by the first name under `architectures` in config.json.

The layout fields say which tensors a layer has, for the parameter count and for the check of the weights.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TensorNames:
    """The parts of the names that transformers saves tensors by."""

    body: str = "model"
    # Whether the converter also finds tensors whose names lack `body`.
    body_is_optional: bool = False
    embedding: str = "embed_tokens"
    final_norm: str = "norm"
    layers: str = "layers"
    norms: tuple[str, ...] = (
        "input_layernorm",
        "post_attention_layernorm",
        "pre_feedforward_layernorm",
        "post_feedforward_layernorm",
    )
    attention: str = "self_attn"
    # One name where the three are fused.
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    output: str = "o_proj"
    # The last one leads back to the hidden size.
    mlp: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")
    experts: str | None = None


@dataclass(frozen=True)
class Architecture:
    names: TensorNames = TensorNames()
    gated_mlp: bool = True
    norms_per_layer: int = 2
    norm_bias: bool = False
    query_key_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    # The keys of config.json that transformers lets add or remove biases.
    bias_keys: tuple[str, ...] = ()
    # Whether a layer's matrices are saved with their inputs first.
    transposed: bool = False
    learned_positions: bool = False
    head_bias: bool = False
    tied_by_default: bool = False
    default_head_size: int | None = None
    # Every Nth layer sees the whole context and the rest a window. None: all layers are alike.
    full_attention_every: int | None = None
    # Whether `sliding_window` applies where config.json lacks `use_sliding_window`.
    window_by_default: bool = True


_MIXTRAL_NAMES = TensorNames(mlp=("w1", "w3", "w2"), experts="block_sparse_moe")
_QWEN_MOE_NAMES = TensorNames(experts="mlp")
_PHI_NAMES = TensorNames(final_norm="final_layernorm", output="dense", mlp=("fc1", "fc2"))
_GPT_NAMES = TensorNames(
    body="transformer",
    body_is_optional=True,
    embedding="wte",
    final_norm="ln_f",
    layers="h",
    norms=("ln_1", "ln_2"),
    attention="attn",
    qkv=("c_attn",),
    output="c_proj",
    mlp=("c_fc", "c_proj"),
)
_QWEN2 = Architecture(qkv_bias=True, window_by_default=False)
_QWEN3 = Architecture(query_key_norm=True, bias_keys=("attention_bias",), window_by_default=False)
_GEMMA = Architecture(bias_keys=("attention_bias",), tied_by_default=True, default_head_size=256)
_BIASED = Architecture(gated_mlp=False, norm_bias=True, qkv_bias=True, output_bias=True, mlp_bias=True)
_GPT = replace(_BIASED, names=_GPT_NAMES, learned_positions=True, tied_by_default=True)

ARCHITECTURES = {
    "LlamaForCausalLM": Architecture(bias_keys=("attention_bias", "mlp_bias")),
    "MistralForCausalLM": Architecture(),
    "MixtralForCausalLM": Architecture(_MIXTRAL_NAMES),
    "Qwen2ForCausalLM": _QWEN2,
    "Qwen2MoeForCausalLM": replace(_QWEN2, names=_QWEN_MOE_NAMES, bias_keys=("qkv_bias",)),
    "Qwen3ForCausalLM": replace(_QWEN3, default_head_size=128),
    "Qwen3MoeForCausalLM": replace(_QWEN3, names=_QWEN_MOE_NAMES),
    "GemmaForCausalLM": _GEMMA,
    "Gemma2ForCausalLM": replace(_GEMMA, norms_per_layer=4, full_attention_every=2),
    "Gemma3ForCausalLM": replace(_GEMMA, norms_per_layer=4, query_key_norm=True, full_attention_every=6),
    "PhiForCausalLM": replace(_BIASED, names=_PHI_NAMES, norms_per_layer=1, head_bias=True),
    "Phi3ForCausalLM": Architecture(TensorNames(qkv=("qkv_proj",), mlp=("gate_up_proj", "down_proj"))),
    "PhiMoEForCausalLM": Architecture(_MIXTRAL_NAMES, norm_bias=True, bias_keys=("attention_bias", "lm_head_bias")),
    "GPT2LMHeadModel": replace(_GPT, transposed=True),
    "GPTBigCodeForCausalLM": _GPT,
    "Starcoder2ForCausalLM": replace(
        _BIASED, names=TensorNames(mlp=("c_fc", "c_proj")), bias_keys=("use_bias",), tied_by_default=True
    ),
    "NemotronForCausalLM": Architecture(
        TensorNames(mlp=("up_proj", "down_proj")),
        gated_mlp=False,
        norm_bias=True,
        bias_keys=("attention_bias", "mlp_bias"),
    ),
}
