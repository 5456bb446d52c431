"""A model's dimensions, read from its config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtbake.model.architectures import ARCHITECTURES, Architecture
from trtbake.model.layers import Layer
from trtbake.model.snapshot import BadModel

Config = Mapping[str, Any]
ENCODER_SUFFIXES = ("MaskedLM", "Classification", "QuestionAnswering", "PreTraining", "Model")


@dataclass(frozen=True)
class Shape:
    architecture: str
    layout: Architecture
    dtype: str | None
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    # Of one expert, in a mixture of experts.
    intermediate: int
    experts: int
    active_experts: int
    shared_intermediate: int
    # A mixture may have experts only in every Nth layer, and not in some. The others have an MLP of this width.
    sparse_step: int
    dense_layers: tuple[int, ...]
    dense_intermediate: int
    vocabulary: int
    positions: int
    tied: bool
    rope_theta: float | None
    rope_scaling: Mapping[str, Any] | None
    sliding_window: int | None
    # Biases and norms, which are never quantized.
    small_parameters_per_layer: int
    final_parameters: int
    latent_attention: bool = False
    recurrent_groups: int = 0
    state_dtype: str | None = None
    vision_parameters: int = 0
    multimodal: bool = False
    text_model_type: str | None = None

    @property
    def stack(self) -> tuple[Layer, ...]:
        if self.layers > 4096:
            raise _bad_key("num_hidden_layers", "at most 4096")
        every, matrix = self.layout.full_attention_every, (3 if self.layout.gated_mlp else 2) * self.hidden
        experts = matrix * self.intermediate * self.experts
        return tuple(
            Layer(
                split_weights=self.query_output_weights + self.mlp_weights - experts,
                kv_weights=self.kv_heads * self.weights_per_kv_head,
                expert_weights=experts,
                small=self.small_parameters_per_layer,
                cache_elements=2 * self.kv_heads * self.head_size,
                window=None if every and (number + 1) % every == 0 else self.sliding_window,
                mlp_width=self.intermediate * max(self.active_experts, 1) + self.shared_intermediate,
            )
            for number in range(self.layers)
        )

    @property
    def other_parameters(self) -> int:
        return self.embedding_weights * (1 if self.tied else 2) + self.final_parameters

    @property
    def rope_type(self) -> str | None:
        return rope_type(self.rope_scaling) if self.rope_scaling else None

    @property
    def context(self) -> int:
        """The longest sequence that the model claims. These scalings stretch the stated positions."""
        if self.rope_scaling and self.rope_type in ("linear", "dynamic", "yarn"):
            unscaled = self.rope_scaling.get("original_max_position_embeddings", self.positions)
            return max(self.positions, int(unscaled * self.rope_scaling.get("factor", 1)))
        return self.positions

    @property
    def query_output_weights(self) -> int:
        return 2 * self.hidden * self.heads * self.head_size

    @property
    def weights_per_kv_head(self) -> int:
        return 2 * self.hidden * self.head_size

    @property
    def mlp_weights(self) -> int:
        width = self.intermediate * max(self.experts, 1) + self.shared_intermediate
        return (3 if self.layout.gated_mlp else 2) * self.hidden * width

    @property
    def embedding_weights(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        attention = self.query_output_weights + self.kv_heads * self.weights_per_kv_head
        layer = attention + self.mlp_weights + self.small_parameters_per_layer
        return self.layers * layer + self.embedding_weights * (1 if self.tied else 2) + self.final_parameters


def rope_type(scaling: Mapping[str, Any]) -> str:
    return str(scaling.get("type") or scaling.get("rope_type") or "default")


def rope_settings(config: Config) -> tuple[float | None, dict[str, Any] | None]:
    """Base and scaling, from `rope_theta` and `rope_scaling` or from the newer `rope_parameters`."""
    newer = _mapping(config, "rope_parameters")
    newer = dict(newer.get("full_attention", newer))
    theta = newer.pop("rope_theta", None) or config.get("rope_theta")
    newer.pop("partial_rotary_factor", None)
    scaling = _mapping(config, "rope_scaling") or newer
    for key, value in {"rope_theta": theta, **scaling}.items():
        if key in ("rope_theta", "factor", "original_max_position_embeddings") and not isinstance(
            value, float | int | None
        ):
            raise _bad_key(key, "a number")
    return theta, scaling if rope_type(scaling) != "default" else None


def _bad_key(key: str, wanted: str) -> BadModel:
    return BadModel(f"config.json needs `{key}` to be {wanted}", "Restore the model's original config.json.")


def _mapping(config: Config, key: str) -> dict[str, Any]:
    if not isinstance(value := config.get(key) or {}, dict):
        raise _bad_key(key, "an object")
    return value


def _architecture(config: Config) -> str:
    names = config.get("architectures")
    if not isinstance(names, list) or not names:
        raise _bad_key("architectures", 'a list such as ["LlamaForCausalLM"]')
    name = str(names[0])
    for known in ARCHITECTURES:
        # FSDP renames the class that it wraps, and transformers spells PhiMoE in another way than its makers.
        if name.removeprefix("FSDP").lower() == known.lower():
            return known
    supported = f"Choose a model of one of these architectures: {', '.join(ARCHITECTURES)}."
    if config.get("is_encoder_decoder"):
        raise BadModel(f"{name} is an encoder-decoder model; only decoder-only models are served", supported)
    if name.endswith(ENCODER_SUFFIXES) and "LMHead" not in name:
        raise BadModel(f"{name} is an encoder model: it has no head that generates text", supported)
    if inner := next((known for known in ARCHITECTURES if name.endswith(known)), None):
        supported = f"If it only wraps a {inner}, write that under `architectures` in config.json. {supported}"
    raise BadModel(f"{name} has no engine converter that trtbake can drive", supported)


def read_shape(config: Config) -> Shape:
    architecture = _architecture(config)
    layout = ARCHITECTURES[architecture]

    def number(*keys: str, default: int | None = None) -> int:
        key = next((key for key in keys if config.get(key) is not None), keys[0])
        if config.get(key) is None and default is not None:
            return default
        if type(value := config.get(key)) is not int or value < 1:
            raise _bad_key(key, "a positive whole number")
        return value

    hidden, heads = number("hidden_size", "n_embd"), number("num_attention_heads", "n_head")
    multi_query = architecture == "GPTBigCodeForCausalLM" and config.get("multi_query", True)
    kv_heads = 1 if multi_query else number("num_key_value_heads", default=heads)
    head_size = number("head_dim", default=layout.default_head_size or hidden // heads)
    experts = number("num_local_experts", "num_experts", default=0)
    implied_width = 4 * hidden if layout.learned_positions else None
    intermediate = number("moe_intermediate_size", "intermediate_size", "n_inner", default=implied_width)
    shared = config.get("shared_expert_intermediate_size") and number("shared_expert_intermediate_size")
    vocabulary, positions = number("vocab_size"), number("max_position_embeddings", "n_positions")

    norm = hidden * (2 if layout.norm_bias else 1)
    small = layout.norms_per_layer * norm + layout.query_key_norm * 2 * head_size
    small += hidden * (experts + bool(shared))  # Routers.
    if config.get("use_bias", True):
        if layout.qkv_bias or config.get("attention_bias"):
            small += (heads + 2 * kv_heads) * head_size
        if layout.output_bias or config.get("attention_bias"):
            small += hidden
        if layout.mlp_bias or config.get("mlp_bias"):
            small += intermediate * (2 if layout.gated_mlp else 1) + hidden
    final = norm + layout.learned_positions * positions * hidden
    final += vocabulary if layout.head_bias or config.get("lm_head_bias") else 0

    theta, scaling = rope_settings(config)
    windowed = config.get("sliding_window") and config.get("use_sliding_window", layout.window_by_default)
    dtype = config.get("dtype") or config.get("torch_dtype")
    return Shape(
        architecture=architecture,
        layout=layout,
        dtype=str(dtype) if dtype else None,
        layers=number("num_hidden_layers", "n_layer"),
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        intermediate=intermediate,
        experts=experts,
        active_experts=number("num_experts_per_tok", default=2) if experts else 0,
        shared_intermediate=shared or 0,
        sparse_step=number("decoder_sparse_step", default=1),
        dense_layers=tuple(dense) if isinstance(dense := config.get("mlp_only_layers"), list) else (),
        dense_intermediate=number("intermediate_size", default=intermediate),
        vocabulary=vocabulary,
        positions=positions,
        tied=bool(config.get("tie_word_embeddings", layout.tied_by_default)),
        rope_theta=theta,
        rope_scaling=scaling,
        sliding_window=number("sliding_window") if windowed else None,
        small_parameters_per_layer=small,
        final_parameters=final,
    )
