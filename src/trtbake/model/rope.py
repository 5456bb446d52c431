"""The settings of rotary positions, in the spellings of transformers 4 and 5."""

from typing import Any

from trtbake.model.config import LARGEST_NUMBER, Config, Section

NUMBERS = ("rope_theta", "factor", "original_max_position_embeddings")


def rope_type(scaling: Config) -> str:
    return str(scaling.get("type") or scaling.get("rope_type") or "default")


def stated_rope(config: Section) -> tuple[float | None, dict[str, Any]]:
    """Base and scaling, from `rope_theta` and `rope_scaling` or from the newer `rope_parameters`."""
    by_kind = config.inner("rope_parameters")
    by_kind.mapping("sliding_attention")
    newer = dict(by_kind.mapping("full_attention") if "full_attention" in by_kind.values else by_kind.values)
    theta = newer.pop("rope_theta", None) or config.get("rope_theta")
    newer.pop("partial_rotary_factor", None)
    scaling = config.mapping("rope_scaling") or newer
    for key, value in [("rope_theta", theta), *scaling.items()]:
        if (
            key in NUMBERS
            and value is not None
            and not (isinstance(value, float | int) and abs(value) < LARGEST_NUMBER)
        ):
            raise config.bad(key, "a number")
    return theta, scaling
