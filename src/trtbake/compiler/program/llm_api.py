"""What the base's PyTorch backend offers."""

import dataclasses
from importlib import import_module
from typing import Any

from trtbake.errors import Refused


def _fields(path: str) -> list[str] | None:
    """The names that a config takes, whether it is pydantic's or a dataclass. None where there is no such class."""
    module, _, name = path.rpartition(".")
    try:
        config = getattr(import_module(module), name)
    except (ImportError, AttributeError):
        return None
    if dataclasses.is_dataclass(config):
        return [field.name for field in dataclasses.fields(config)]
    aliases = (getattr(field.validation_alias, "choices", ()) for field in config.model_fields.values())
    return [*config.model_fields, *(alias for choices in aliases for alias in choices)]


def describe_llm_api(request: dict[str, Any]) -> dict[str, Any]:
    """The request names further `configs`, each with its module."""
    try:
        # The executor is otherwise first imported in a worker, after the weights have been downloaded.
        import tensorrt_llm._torch.models
        import tensorrt_llm._torch.pyexecutor.py_executor
        from tensorrt_llm._torch.models.modeling_utils import MODEL_CLASS_MAPPING
        from tensorrt_llm.llmapi import CudaGraphConfig, KvCacheConfig, MoeConfig
        from tensorrt_llm.llmapi.llm_args import TorchLlmArgs
    except Exception as error:
        fix = "Choose another `triton` release, and please report this."
        raise Refused(f"the base image's PyTorch backend can't be imported: {error!r}", fix) from error
    from transformers import CONFIG_MAPPING

    sections = {"": TorchLlmArgs, "kv_cache_config.": KvCacheConfig, "moe_config.": MoeConfig}
    sections["cuda_graph_config."] = CudaGraphConfig
    return {
        "arguments": [prefix + name for prefix, section in sections.items() for name in section.model_fields],
        "configs": {path: _fields(path) for path in request["configs"]},
        "sampling": [field.name for field in dataclasses.fields(tensorrt_llm.SamplingParams)],
        "architectures": list(MODEL_CLASS_MAPPING),
        # With those that TensorRT-LLM has registered itself.
        "model_types": list(CONFIG_MAPPING.keys()),
    }


def modelopt_configs(_: None) -> list[str]:
    try:
        import accelerate  # noqa: F401
        import modelopt.torch.export
        import modelopt.torch.quantization
    except Exception as error:
        fix = "Name a checkpoint that is quantized already as `source`, or use NVIDIA's unchanged image."
        raise Refused(f"the base image's ModelOpt can't be imported: {error!r}", fix) from error
    return [name for name in dir(modelopt.torch.quantization) if name.endswith("_CFG")]
