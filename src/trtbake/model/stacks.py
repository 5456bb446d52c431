"""Which parts each of a model's layers has."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from math import gcd

from trtbake.model import blocks
from trtbake.model.architectures import Architecture, Stack
from trtbake.model.config import Section
from trtbake.model.dimensions import Dimensions
from trtbake.model.layers import MOST_LAYERS, Layer
from trtbake.model.spellings import layer_letters

# A recurrent layer is divided by its heads and by the groups that share their keys.
RECURRENT_KEYS: dict[Stack, tuple[str, ...]] = {
    "mamba": ("mamba_num_heads", "n_groups"),
    "delta net": ("linear_num_value_heads", "linear_num_key_heads"),
}


def _numbers(sizes: Dimensions) -> range:
    return range(min(sizes.layers, MOST_LAYERS))


def _full_attention(sizes: Dimensions, config: Section) -> list[bool]:
    """For each layer, whether it has the usual attention to the whole context, in a model where some have not."""
    layout, numbers = sizes.layout, _numbers(sizes)
    if not (layout.full_attention_every or layout.first_window_key):
        return [False for _ in numbers]
    if isinstance(kinds := config.get("layer_types"), list) and len(kinds) == sizes.layers:
        return [kinds[number] == "full_attention" for number in numbers]
    if layout.first_window_key:
        first = config.number(layout.first_window_key, default=28, least=0)
        return [number < first for number in numbers]
    every = layout.full_attention_every or 1
    if layout.pattern_keys:
        if isinstance(letters := config.get(layout.pattern_keys[0]), str) and letters and not letters.strip("LG"):
            # EXAONE spells out local and global layers, and always ends with a global one.
            return [letters[number % len(letters)] == "G" or number == sizes.layers - 1 for number in numbers]
        every = config.number(*layout.pattern_keys, default=every)
    return [(number + 1) % every == 0 for number in numbers]


def _with_feed_forward(sizes: Dimensions, config: Section, mixers: Iterable[Layer]) -> Iterator[tuple[Layer, ...]]:
    dense = blocks.mlp(sizes, config, sizes.dense_intermediate if sizes.experts else sizes.intermediate)
    sparse = blocks.experts(sizes, config) if sizes.experts else dense
    for number, mixer in enumerate(mixers):
        yield mixer, dense if number in sizes.dense_layers or (number + 1) % sizes.sparse_step else sparse


def _attention(sizes: Dimensions, config: Section) -> Iterable[tuple[Layer, ...]]:
    whole = blocks.attention(sizes, config)
    windowed = whole + Layer(window=sizes.sliding_window)
    kinds = _full_attention(sizes, config) if sizes.sliding_window else [True for _ in _numbers(sizes)]
    return _with_feed_forward(sizes, config, (whole if full else windowed for full in kinds))


def _latent(sizes: Dimensions, config: Section) -> Iterable[tuple[Layer, ...]]:
    return _with_feed_forward(sizes, config, [blocks.latent_attention(sizes, config)] * len(_numbers(sizes)))


def _indexed_latent(sizes: Dimensions, config: Section) -> Iterable[tuple[Layer, ...]]:
    indexer = blocks.indexer(sizes, config)
    return ((*parts, indexer) for parts in _latent(sizes, config))


def _delta_net(sizes: Dimensions, config: Section) -> Iterable[tuple[Layer, ...]]:
    whole, linear = blocks.attention(sizes, config), blocks.delta_net(sizes, config)
    return _with_feed_forward(sizes, config, (whole if full else linear for full in _full_attention(sizes, config)))


def _mamba(sizes: Dimensions, config: Section) -> Iterable[tuple[Layer, ...]]:
    """Each layer has only one part."""
    parts = {
        "M": blocks.mamba(sizes, config),
        "*": blocks.attention(sizes, config),
        "-": blocks.mlp(sizes, config, sizes.dense_intermediate),
        "E": blocks.experts(sizes, config),
    }
    return ((parts[letter],) for letter in layer_letters(config)[:MOST_LAYERS])


STACKS: dict[Stack, Callable[[Dimensions, Section], Iterable[tuple[Layer, ...]]]] = {
    "attention": _attention,
    "latent": _latent,
    "indexed latent": _indexed_latent,
    "delta net": _delta_net,
    "mamba": _mamba,
}


def first_layers(sizes: Dimensions, config: Section) -> tuple[Layer, ...]:
    @cache  # A model has only a few kinds of layer.
    def joined(parts: tuple[Layer, ...]) -> Layer:
        return sum(parts, blocks.norms(sizes))

    return tuple(map(joined, STACKS[sizes.layout.stack](sizes, config)))


def recurrent_groups(layout: Architecture, config: Section) -> int:
    return gcd(*map(config.number, RECURRENT_KEYS.get(layout.stack, ())))
