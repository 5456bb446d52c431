"""The served adapters of an image, as a Triton model of our own finds them."""

from pathlib import Path


def adapter_folders(parent: Path) -> dict[int, Path]:
    """By their ids. A request gives only a number, so it can reach no other path."""
    return {int(folder.name): folder for folder in sorted(parent.glob("*/"))}


def unknown_adapter(adapter: int) -> ValueError:
    return ValueError(f"this image has no adapter with the lora_task_id {adapter}; `trtbake inspect` lists the ids")
