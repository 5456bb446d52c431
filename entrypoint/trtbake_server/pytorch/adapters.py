"""Where an adapter and its tensors are. Standard library only."""

from pathlib import Path


def tensor_name(layer: int, module: str, factor: str) -> str:
    """As PEFT has it. The factor is A or B."""
    return f"base_model.model.model.layers.{layer}.{module}.lora_{factor}.weight"


def folder_of(adapters: Path | None, number: int) -> Path:
    if not adapters or not (folder := adapters / str(number)).is_dir():
        raise ValueError(f"this image has no adapter with the lora_task_id {number}")
    return folder
