"""The dimensions of a language model, as config.json states them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtbake.model.architectures import ARCHITECTURES, Architecture
from trtbake.model.config import Section
from trtbake.model.rope import rope_type, stated_rope


@dataclass(frozen=True)
class Dimensions:
    architecture: str
    layout: Architecture
    dtype: str | None
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    # With latent attention, that of a query. Neither it nor `kv_heads` gives the size of the cache then.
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
    # Biases and norms, which are never quantized. This and the `_weights` properties take all layers to be alike.
    small_parameters_per_layer: int
    final_parameters: int

    @property
    def rope_type(self) -> str | None:
        return rope_type(self.rope_scaling) if self.rope_scaling else None

    @property
    def context(self) -> int:
        """The longest sequence that the model claims. These scalings stretch the stated positions."""
        if self.rope_scaling and self.layout.scaling_stretches and self.rope_type in ("linear", "dynamic", "yarn"):
            unscaled = self.rope_scaling.get("original_max_position_embeddings") or self.positions
            return max(self.positions, int(unscaled * (self.rope_scaling.get("factor") or 1)))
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


def read_dimensions(architecture: str, config: Section) -> Dimensions:
    layout, number = ARCHITECTURES[architecture], config.number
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

    theta, scaling = stated_rope(config)
    windowed = config.get("sliding_window") and config.get("use_sliding_window", layout.window_by_default)
    dtype = config.get("dtype") or config.get("torch_dtype")
    return Dimensions(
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
        rope_scaling=scaling if rope_type(scaling) != "default" else None,
        sliding_window=number("sliding_window") if windowed else None,
        small_parameters_per_layer=small,
        final_parameters=final,
    )
