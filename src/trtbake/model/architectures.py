"""Model architectures, by the first name under `architectures` in config.json.

The layout fields say which tensors a layer has, for the parameter count and for the check of the weights.
"""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from trtbake.model import defaults
from trtbake.model.config import Config

# Each names a row of the table in the module of that name: spellings.py, stacks.py and vision.py.
Spelling = Literal["usual", "dense", "deepseek", "latent", "llama4", "hunyuan", "nemotron"]
Stack = Literal["attention", "latent", "indexed latent", "delta net", "mamba"]
Vision = Literal["siglip", "pixtral", "llama4", "qwen3"]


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


class Biases(NamedTuple):
    qkv: bool
    output: bool
    mlp: bool
    head: bool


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
    # The keys that replace `full_attention_every`, and that number the first layer with a window.
    pattern_keys: tuple[str, ...] = ()
    first_window_key: str | None = None
    # The key that adds norms of queries and keys.
    query_key_norm_key: str | None = None
    # Those of `bias_keys` that reach the attention's output.
    output_bias_keys: tuple[str, ...] = ("attention_bias", "use_bias")
    # A learned logit for each head, and a gate that doubles the query projection.
    sinks: bool = False
    gated_attention: bool = False
    # Biases of the routed experts and of their router.
    expert_bias: bool = False
    # Whether a shared expert's output passes a gate of its own.
    shared_gate: bool = True
    # False where `max_position_embeddings` already includes a linear scaling.
    scaling_stretches: bool = True
    # Whether `names` and the fields above give all its tensors, so that its weights can be compared with them.
    laid_out: bool = True
    spelling: Spelling = "usual"
    stack: Stack = "attention"
    # With a vision tower, the language model is described under `text_config`.
    vision: Vision | None = None
    # The one `model_type` that may stand there, where transformers takes any.
    text_model_type: str | None = None
    defaults: Config = field(default_factory=dict, hash=False)

    def biases(self, config: Config) -> Biases:
        def has(usually: bool, *keys: str) -> bool:
            read = [key for key in keys if key in self.bias_keys and key in config]
            return bool(config[read[0]]) if read else usually

        return Biases(
            qkv=has(self.qkv_bias, "attention_bias", "use_bias", "qkv_bias"),
            output=has(self.output_bias, *self.output_bias_keys),
            mlp=has(self.mlp_bias, "mlp_bias", "use_bias"),
            head=has(self.head_bias, "lm_head_bias"),
        )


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
_GEMMA3 = replace(
    _GEMMA,
    norms_per_layer=4,
    query_key_norm=True,
    full_attention_every=6,
    pattern_keys=("sliding_window_pattern", "_sliding_window_pattern"),
    scaling_stretches=False,
)
_BIASED = Architecture(gated_mlp=False, norm_bias=True, qkv_bias=True, output_bias=True, mlp_bias=True)
_GPT = replace(_BIASED, names=_GPT_NAMES, learned_positions=True, tied_by_default=True)

_WITH_CONVERTER = {
    "LlamaForCausalLM": Architecture(bias_keys=("attention_bias", "mlp_bias")),
    "MistralForCausalLM": Architecture(),
    "MixtralForCausalLM": Architecture(_MIXTRAL_NAMES),
    "Qwen2ForCausalLM": replace(_QWEN2, first_window_key="max_window_layers"),
    "Qwen2MoeForCausalLM": replace(_QWEN2, names=_QWEN_MOE_NAMES, bias_keys=("qkv_bias",)),
    "Qwen3ForCausalLM": replace(_QWEN3, default_head_size=128, first_window_key="max_window_layers"),
    "Qwen3MoeForCausalLM": replace(_QWEN3, names=_QWEN_MOE_NAMES),
    "GemmaForCausalLM": _GEMMA,
    "Gemma2ForCausalLM": replace(_GEMMA, norms_per_layer=4, full_attention_every=2),
    "Gemma3ForCausalLM": _GEMMA3,
    "PhiForCausalLM": replace(
        _BIASED, names=_PHI_NAMES, norms_per_layer=1, head_bias=True, query_key_norm_key="qk_layernorm"
    ),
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

_NEWER = Architecture(laid_out=False, bias_keys=("attention_bias",), window_by_default=False, shared_gate=False)
_DENSE = replace(_NEWER, spelling="dense")
_DEEPSEEK = replace(_NEWER, spelling="latent", stack="latent", defaults=defaults.DEEPSEEK)

_PYTORCH_ONLY = {
    "GptOssForCausalLM": replace(
        _NEWER,
        bias_keys=(),
        qkv_bias=True,
        output_bias=True,
        expert_bias=True,
        sinks=True,
        window_by_default=True,
        full_attention_every=2,
        defaults=defaults.GPT_OSS,
    ),
    "DeepseekV3ForCausalLM": _DEEPSEEK,
    "DeepseekV32ForCausalLM": replace(_DEEPSEEK, stack="indexed latent"),
    "Glm4MoeForCausalLM": replace(
        _NEWER, spelling="deepseek", output_bias_keys=(), query_key_norm_key="use_qk_norm", defaults=defaults.GLM4_MOE
    ),
    "Qwen3NextForCausalLM": replace(
        _NEWER,
        stack="delta net",
        query_key_norm=True,
        gated_attention=True,
        shared_gate=True,
        full_attention_every=4,
        pattern_keys=("full_attention_interval",),
        defaults=defaults.QWEN3_NEXT,
    ),
    "NemotronHForCausalLM": replace(
        _NEWER,
        spelling="nemotron",
        stack="mamba",
        gated_mlp=False,
        norms_per_layer=1,
        bias_keys=("mlp_bias",),
        defaults=defaults.NEMOTRON_H,
    ),
    "Exaone4ForCausalLM": replace(
        _DENSE,
        bias_keys=(),
        query_key_norm=True,
        window_by_default=True,
        full_attention_every=4,
        pattern_keys=("sliding_window_pattern",),
        defaults=defaults.EXAONE4,
    ),
    "SeedOssForCausalLM": replace(
        _DENSE,
        qkv_bias=True,
        bias_keys=("attention_bias", "attention_out_bias", "mlp_bias"),
        output_bias_keys=("attention_out_bias",),
        defaults=defaults.SEED_OSS,
    ),
    "HunYuanDenseV1ForCausalLM": replace(_DENSE, query_key_norm=True),
    "HunYuanMoEV1ForCausalLM": replace(_NEWER, spelling="hunyuan", query_key_norm=True),
    "Llama4ForConditionalGeneration": replace(
        _NEWER, spelling="llama4", vision="llama4", bias_keys=(), defaults=defaults.LLAMA4_TEXT
    ),
    "Gemma3ForConditionalGeneration": replace(_GEMMA3, laid_out=False, vision="siglip", defaults=defaults.GEMMA3_TEXT),
    "Mistral3ForConditionalGeneration": Architecture(
        laid_out=False, vision="pixtral", text_model_type="mistral", defaults=defaults.MISTRAL_TEXT
    ),
    "Qwen3VLForConditionalGeneration": replace(
        _DENSE, vision="qwen3", query_key_norm=True, defaults=defaults.QWEN3_VL_TEXT
    ),
    "Qwen3VLMoeForConditionalGeneration": replace(
        _NEWER, vision="qwen3", query_key_norm=True, defaults=defaults.QWEN3_VL_MOE_TEXT
    ),
}

ARCHITECTURES = _WITH_CONVERTER | _PYTORCH_ONLY
