"""What an adapter's tensors are called. Standard library only."""


def tensor_name(layer: int, module: str, factor: str) -> str:
    """As PEFT has it. The factor is A or B."""
    return f"base_model.model.model.layers.{layer}.{module}.lora_{factor}.weight"
