"""The served adapters of an image, as a Triton model of our own finds them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

Held = TypeVar("Held")


def adapter_folders(parent: Path) -> dict[int, Path]:
    """By their ids. A request gives only a number, so it can reach no other path."""
    return {int(folder.name): folder for folder in sorted(parent.glob("*/"))}


def for_adapter(by_id: Mapping[int, Held], adapter: int) -> Held:
    if adapter not in by_id:
        raise ValueError(f"this image has no adapter with the lora_task_id {adapter}; `trtbake inspect` lists the ids")
    return by_id[adapter]
