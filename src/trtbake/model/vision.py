"""The parameters of a vision tower and its projector. They take GPU memory even where only text is served."""

from collections.abc import Callable

from trtbake.model import defaults
from trtbake.model.architectures import Vision
from trtbake.model.config import Config, Section


def _tower(whole: Section, usual: Config) -> Section:
    return whole.inner("vision_config").with_defaults(usual)


def _linear(inputs: int, outputs: int) -> int:
    return (inputs + 1) * outputs


def _block(tower: Section) -> int:
    """Attention, an MLP and two norms, all with biases."""
    size, width = tower.number("hidden_size"), tower.number("intermediate_size")
    return 4 * _linear(size, size) + _linear(size, width) + _linear(width, size) + 4 * size


def _patch(tower: Section, channels: str = "num_channels") -> int:
    return tower.number(channels) * tower.number("patch_size") ** 2


def _patches(tower: Section) -> int:
    return (tower.number("image_size") // tower.number("patch_size")) ** 2


def _siglip(whole: Section, hidden: int) -> int:
    tower = _tower(whole, defaults.SIGLIP)
    size = tower.number("hidden_size")
    embedding = _linear(_patch(tower), size) + _patches(tower) * size
    # The pooling head is a block with one norm, and a probe.
    head = _block(tower) - size if tower.get("vision_use_head") else 0
    projector = size * hidden + size
    return embedding + tower.number("num_hidden_layers") * _block(tower) + 2 * size + head + projector


def _pixtral(whole: Section, hidden: int) -> int:
    tower = _tower(whole, defaults.PIXTRAL)
    size, features = tower.number("hidden_size"), whole.get("vision_feature_layer")
    block = 4 * size * size + 3 * size * tower.number("intermediate_size") + 2 * size
    merger = size + (size * whole.number("spatial_merge_size", default=2)) ** 2
    projector = hidden * (size * (len(features) if isinstance(features, list) else 1) + hidden)
    biases = 2 * hidden if whole.get("multimodal_projector_bias") else 0
    return (_patch(tower) + 1) * size + tower.number("num_hidden_layers") * block + merger + projector + biases


def _llama4(whole: Section, hidden: int) -> int:
    tower = _tower(whole, defaults.LLAMA4_VISION)
    size = tower.number("hidden_size")
    # A class token and its position, and a norm before the blocks and after them.
    ends = (_patch(tower) + _patches(tower) + 2 + 4) * size
    adapter = tower.number("intermediate_size") * tower.number("projector_input_dim")
    adapter += tower.number("projector_output_dim") ** 2
    projector = tower.number("vision_output_dim") * hidden
    return ends + tower.number("num_hidden_layers") * _block(tower) + adapter + projector


def _qwen3(whole: Section, hidden: int) -> int:
    tower = _tower(whole, defaults.QWEN3_VISION)
    size = tower.number("hidden_size")
    embedding = _linear(_patch(tower, "in_channels") * tower.number("temporal_patch_size"), size)
    embedding += tower.number("num_position_embeddings") * size
    merged = size * tower.number("spatial_merge_size") ** 2
    merger = _linear(merged, merged) + _linear(merged, tower.number("out_hidden_size"))
    # The last merger norms single patches, and those of earlier blocks norm the merged ones.
    earlier = len(tower.listed("deepstack_visual_indexes", int) or ()) * (merger + 2 * merged)
    return embedding + tower.number("depth") * _block(tower) + merger + 2 * size + earlier


# Each takes the whole config.json, and the language model's hidden size.
TOWERS: dict[Vision, Callable[[Section, int], int]] = {
    "siglip": _siglip,
    "pixtral": _pixtral,
    "llama4": _llama4,
    "qwen3": _qwen3,
}
