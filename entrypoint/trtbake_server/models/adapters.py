"""The served adapters of an image, as a Triton model of our own finds them."""

from pathlib import Path


def adapter_folders(parent: str) -> dict[int, Path]:
    """By their ids. A request gives only a number, so it can reach no other path."""
    return {int(folder.name): folder for folder in sorted(Path(parent).glob("*/"))}


def unknown_adapter(adapter: int) -> ValueError:
    return ValueError(f"no adapter has the lora_task_id {adapter}; the image's manifest.json lists those that it has")
