"""Hold an adapter's tensors against those of a base."""

import re
from collections.abc import Iterator, Mapping

from trtbake.model.adapter import Adapter, Update
from trtbake.model.adapter_tensors import EMBEDDINGS
from trtbake.model.config import Config
from trtbake.model.quoting import shape_text, some_of
from trtbake.model.shape import Shape
from trtbake.model.tensors import HEAD, ExpectedTensors
from trtbake.model.weights import UNQUANTIZED_TYPES, WRAPPERS, Weights

# What versions of transformers disagree on, in the files and in the modules that PEFT names.
BODY = re.compile(r"^((model|language_model|backbone|transformer|base_model)\.)+|(?<=vision_tower\.)vision_model\.")
EMBEDDING = re.compile(rf"^({'|'.join(EMBEDDINGS)})(?=\.weight$)")
DECODER_MATRIX = re.compile(r"(layers|h)\.\d+\.")
EMBEDDING_KEY, HEAD_KEY = "embed_tokens.weight", f"{HEAD}.weight"
# The tensors with a row for each token.
VOCABULARY_KEYS = (EMBEDDING_KEY, HEAD_KEY, f"{HEAD}.bias")
# None where a tensor is packed.
Shapes = Mapping[str, tuple[int, ...] | None]


def key_of(tensor: str) -> str:
    """The same for a tensor of the base and for an adapter's name of it."""
    return EMBEDDING.sub("embed_tokens", BODY.sub("", WRAPPERS.sub("", tensor)))


def matrix_key(update: Update) -> str:
    return key_of(f"{update.module}.weight")


def is_in_decoder_layer(update: Update) -> bool:
    return bool(DECODER_MATRIX.match(matrix_key(update)))


def has_inputs_first(update: Update, shape: Shape) -> bool:
    """Whether the base stores the transpose of B times A."""
    return update.of_embedding or (shape.layout.transposed and is_in_decoder_layer(update))


def vocabulary_of(adapter: Adapter, shape: Shape) -> int:
    saved = (adapter.tensors[one.saved_as] for one in adapter.replacements if key_of(one.name) in VOCABULARY_KEYS)
    return next((tensor.shape[0] for tensor in saved if tensor.shape), shape.vocabulary)


def misfit(adapter: Adapter, shape: Shape, config: Config, weights: Weights | None) -> str | None:
    """Why it is not of this base. None also where neither the weights nor the architecture tell."""
    if not weights and not shape.layout.laid_out:
        return None
    shapes = _shapes_of_base(adapter, shape, config, weights)
    return next(_misfits(adapter, shape, shapes), None)


def _shapes_of_base(adapter: Adapter, shape: Shape, config: Config, weights: Weights | None) -> Shapes:
    shapes: dict[str, tuple[int, ...] | None] = {}
    for tensors in weights.files.values() if weights else ():
        for name, tensor in tensors.items():
            is_plain = tensor.dtype.startswith((*UNQUANTIZED_TYPES, "F8"))
            shapes[key_of(re.sub(r"\.qweight$", ".weight", name))] = tensor.shape if is_plain else None
    if shape.layout.laid_out:
        named = {int(number) for name in adapter.tensors for number in re.findall(r"\.(\d{1,9})\.", name)[:1]}
        expected = ExpectedTensors(shape, config).with_layers(layer for layer in named if layer < shape.layers)
        shapes |= {key_of(name): tuple(size.value for size in sizes) for name, sizes in expected.items()}
    elif shape.tied:
        shapes.setdefault(HEAD_KEY, shapes.get(EMBEDDING_KEY))
    return shapes


def _shapes_of_adapter(adapter: Adapter, shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    for update in adapter.updates:
        sizes = (adapter.tensors[update.up].shape[0], adapter.tensors[update.down].shape[1])
        yield f"{update.module}.weight", sizes[::-1] if has_inputs_first(update, shape) else sizes
    for replacement in adapter.replacements:
        yield replacement.name, adapter.tensors[replacement.saved_as].shape


def _misfits(adapter: Adapter, shape: Shape, shapes: Shapes) -> Iterator[str]:
    own, rows = list(_shapes_of_adapter(adapter, shape)), vocabulary_of(adapter, shape)
    for name, found in own:
        if wanted := shapes.get(key := key_of(name)):
            resized = (rows, *wanted[1:]) if key in VOCABULARY_KEYS else wanted
            if found != resized:
                yield f"it has {some_of([name])} as {shape_text(found)}, and the base as {shape_text(wanted)}"
    if absent := [name for name, _ in own if key_of(name) not in shapes]:
        yield f"it changes {some_of(absent)}, which the base does not have"
    replaced = {key_of(replacement.name) for replacement in adapter.replacements}
    if shape.tied and any(not one.is_copy and key_of(one.name) in VOCABULARY_KEYS for one in adapter.replacements):
        replaced |= {EMBEDDING_KEY, HEAD_KEY}
    if rows != shape.vocabulary and (left := [key for key in VOCABULARY_KEYS if key in shapes and key not in replaced]):
        yield f"it has {rows} tokens and the base {shape.vocabulary}, but it brings no {some_of(left)}"
    attention = shape.layout.names.qkv if shape.layout.laid_out else ()
    everywhere = [one for one in adapter.updates if adapter.settings.targets_in_every_layer(one.kind)]
    if (layers := {one.layer or 0 for one in everywhere if one.kind in attention}) and max(layers) + 1 < shape.layers:
        yield f"it has {max(layers) + 1} layers, and the base {shape.layers}"
