"""The parts that decoder layers are made of, as transformers builds them and TensorRT-LLM divides them."""

from trtbake.model.config import Section
from trtbake.model.dimensions import Dimensions
from trtbake.model.layers import Layer

# The keys of DeepSeek's indexer are cached with a scale of four bytes for each so many.
INDEX_BLOCK = 128


def norms(sizes: Dimensions) -> Layer:
    return Layer(small=sizes.layout.norms_per_layer * sizes.hidden * (2 if sizes.layout.norm_bias else 1))


def attention(sizes: Dimensions, config: Section) -> Layer:
    layout, biases = sizes.layout, sizes.layout.biases(config.values)
    outputs, cached = sizes.heads * sizes.head_size, 2 * sizes.kv_heads * sizes.head_size
    queries = outputs * (2 if layout.gated_attention else 1)
    small = biases.qkv * (queries + cached) + biases.output * sizes.hidden + layout.sinks * sizes.heads
    if layout.query_key_norm or (layout.query_key_norm_key and config.get(layout.query_key_norm_key)):
        small += 2 * sizes.head_size * (2 if layout.norm_bias else 1)
    return Layer(
        split_weights=sizes.hidden * (queries + outputs),
        kv_weights=sizes.hidden * cached,
        small=small,
        cache_elements=cached,
    )


def latent_attention(sizes: Dimensions, config: Section) -> Layer:
    """Without `q_lora_rank`, queries come straight from the hidden state."""
    query_rank, rank = config.count("q_lora_rank"), config.number("kv_lora_rank")
    cached, values = rank + config.number("qk_rope_head_dim"), config.number("v_head_dim")
    head = (query_rank or sizes.hidden) * sizes.head_size
    head += rank * (config.number("qk_nope_head_dim") + values) + values * sizes.hidden
    return Layer(
        split_weights=sizes.heads * head,
        whole_weights=sizes.hidden * (query_rank + cached),
        small=query_rank + rank + sizes.layout.biases(config.values).qkv * (query_rank + cached + sizes.hidden),
        cache_elements=cached,
    )


def indexer(sizes: Dimensions, config: Section) -> Layer:
    """It picks the tokens to attend to. Its keys are FP8, but TensorRT-LLM budgets them in the cache's own type."""
    heads, size = config.number("index_n_heads"), config.number("index_head_dim")
    return Layer(
        whole_weights=config.number("q_lora_rank") * heads * size + sizes.hidden * size,
        small=2 * size + sizes.hidden * heads,
        cache_elements=size + size // INDEX_BLOCK * 4,
    )


def delta_net(sizes: Dimensions, config: Section) -> Layer:
    key_size, value_size = config.number("linear_key_head_dim"), config.number("linear_value_head_dim")
    heads, kernel = config.number("linear_num_value_heads"), config.number("linear_conv_kernel_dim")
    values = heads * value_size
    convolved = values + 2 * config.number("linear_num_key_heads") * key_size
    return Layer(
        split_weights=sizes.hidden * (convolved + 2 * values + 2 * heads),
        small=convolved * kernel + 2 * heads + value_size,
        state_elements=values * key_size,
        conv_elements=convolved * (kernel - 1),
    )


def mamba(sizes: Dimensions, config: Section) -> Layer:
    heads, state, kernel = map(config.number, ("mamba_num_heads", "ssm_state_size", "conv_kernel"))
    inner = heads * config.number("mamba_head_dim")
    convolved = inner + 2 * config.number("n_groups") * state
    projected = inner + convolved + heads
    biases = bool(config.get("use_conv_bias")) * convolved + bool(config.get("use_bias")) * (projected + sizes.hidden)
    return Layer(
        split_weights=sizes.hidden * (projected + inner),
        small=convolved * kernel + 3 * heads + inner + biases,
        state_elements=inner * state,
        conv_elements=convolved * (kernel - 1),
    )


def _mlp(sizes: Dimensions, inputs: int, width: int, *, bias: bool) -> Layer:
    widening = 2 if sizes.layout.gated_mlp else 1
    return Layer(
        split_weights=(widening + 1) * inputs * width, small=bias * (widening * width + inputs), mlp_width=width
    )


def mlp(sizes: Dimensions, config: Section, width: int) -> Layer:
    return _mlp(sizes, sizes.hidden, width, bias=sizes.layout.biases(config.values).mlp)


def experts(sizes: Dimensions, config: Section) -> Layer:
    """With `moe_latent_size`, the routed ones work between two projections, on a narrower state."""
    layout, latent = sizes.layout, config.count("moe_latent_size")
    one = _mlp(sizes, latent or sizes.hidden, sizes.intermediate, bias=layout.expert_bias)
    routed = Layer(
        whole_weights=2 * sizes.hidden * latent,
        expert_weights=sizes.experts * one.split_weights,
        small=sizes.experts * (one.small + sizes.hidden + layout.expert_bias),
        mlp_width=sizes.active_experts * sizes.intermediate,
    )
    if not sizes.shared_intermediate:
        return routed
    return routed + mlp(sizes, config, sizes.shared_intermediate) + Layer(small=layout.shared_gate * sizes.hidden)
