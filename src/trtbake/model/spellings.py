"""Each family's own keys, restated as Qwen's mixtures of experts spell them."""

from collections.abc import Callable

from trtbake.model.architectures import Spelling
from trtbake.model.config import Config, Section
from trtbake.model.layers import MOST_LAYERS

NO_EXPERTS = dict.fromkeys(("num_local_experts", "num_experts", "moe_intermediate_size"))
# Nemotron-H has a letter for each layer. transformers 5 lists names instead, and has changed two of them.
LAYER_LETTERS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}


def _for_all_layers(config: Section, *keys: str) -> int:
    """Some families repeat the number for each layer."""
    key = next((key for key in keys if config.get(key) is not None), keys[0])
    if isinstance(config.get(key), list) and len(values := set(config.listed(key, int) or ())) == 1:
        config = config.changed({key: values.pop()})
    return config.number(key)


def _deepseek(config: Section) -> Config:
    return {
        "num_local_experts": config.number("n_routed_experts"),
        "shared_expert_intermediate_size": config.count("n_shared_experts") * config.number("moe_intermediate_size"),
        "mlp_only_layers": list(range(min(config.count("first_k_dense_replace"), MOST_LAYERS))),
    }


def _latent(config: Section) -> Config:
    """Where `head_dim` is stated, it is only the part that is rotated."""
    return {**_deepseek(config), "head_dim": config.number("qk_nope_head_dim") + config.number("qk_rope_head_dim")}


def _llama4(config: Section) -> Config:
    width, step = config.number("intermediate_size"), config.number("interleave_moe_layer_step", default=1)
    layers, sparse = range(min(config.number("num_hidden_layers"), MOST_LAYERS)), config.listed("moe_layers", int)
    return {
        "moe_intermediate_size": width,
        "shared_expert_intermediate_size": width,
        "intermediate_size": config.number("intermediate_size_mlp"),
        "mlp_only_layers": sorted(set(layers) - set(layers[step - 1 :: step] if sparse is None else sparse)),
    }


def _hunyuan(config: Section) -> Config:
    return {
        "num_local_experts": _for_all_layers(config, "num_experts", "num_local_experts"),
        "num_experts_per_tok": _for_all_layers(config, "moe_topk", "num_experts_per_tok"),
        "moe_intermediate_size": _for_all_layers(config, "moe_intermediate_size", "intermediate_size"),
        "shared_expert_intermediate_size": config.number("intermediate_size"),
    }


def layer_letters(config: Section) -> str:
    key = "hybrid_override_pattern"
    if not (letters := config.text(key)) and (names := config.listed("layers_block_type", str)):
        key, letters = "layers_block_type", "".join(LAYER_LETTERS.get(name, "?") for name in names)
    if not letters or set(letters) - set(LAYER_LETTERS.values()):
        raise config.bad(key, "a series of Mamba (M), attention (*), MLP (-) and expert (E) layers")
    if config.number("num_hidden_layers", default=len(letters)) != len(letters):
        raise config.bad("num_hidden_layers", f"{len(letters)}, the length of `{key}`")
    return letters


def _nemotron(config: Section) -> Config:
    letters = layer_letters(config)
    common = {"num_hidden_layers": len(letters), "intermediate_size": _for_all_layers(config, "intermediate_size")}
    if "E" not in letters:
        return {**common, **NO_EXPERTS}
    shared = config.count("n_shared_experts") * config.count("moe_shared_expert_intermediate_size")
    return {
        **common,
        "num_local_experts": config.number("n_routed_experts"),
        "moe_intermediate_size": _for_all_layers(config, "moe_intermediate_size"),
        "shared_expert_intermediate_size": shared,
    }


SPELLINGS: dict[Spelling, Callable[[Section], Config]] = {
    "usual": lambda config: {},
    # Hunyuan's dense models share their keys with its mixtures.
    "dense": lambda config: NO_EXPERTS,
    "deepseek": _deepseek,
    "latent": _latent,
    "llama4": _llama4,
    "hunyuan": _hunyuan,
    "nemotron": _nemotron,
}
