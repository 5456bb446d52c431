"""Read and write the tensors that Triton's Python backend hands to a model."""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy
import triton_python_backend_utils as backend


def parameters(arguments: dict[str, str]) -> dict[str, str]:
    config = json.loads(arguments["model_config"])
    return {name: value["string_value"] for name, value in config["parameters"].items()}


def array(request: Any, name: str) -> Any:
    tensor = backend.get_input_tensor_by_name(request, name)
    return None if tensor is None else tensor.as_numpy()


def scalar(request: Any, name: str, default: Any = None) -> Any:
    values = array(request, name)
    return default if values is None or values.size == 0 else values.reshape(-1)[:1].tolist()[0]


def response(**tensors: Any) -> Any:
    """Arrays are passed as they are, and anything else as int32."""
    arrays = {
        name: value if isinstance(value, numpy.ndarray) else numpy.array(value, numpy.int32)
        for name, value in tensors.items()
    }
    return backend.InferenceResponse([backend.Tensor(name, values) for name, values in arrays.items()])


def response_for_sender(request: Any, **tensors: Any) -> Any:
    """Triton 2.51's sender frees a tensor that nobody asked for without holding the GIL, and crashes."""
    wanted = request.requested_output_names()
    return response(**{name: value for name, value in tensors.items() if name in wanted})


def failure(message: str) -> Any:
    return backend.InferenceResponse([], error=backend.TritonError(message, backend.TritonError.INVALID_ARG))


def pack_words(words: Sequence[Sequence[int]]) -> list[list[list[int]]]:
    """TensorRT-LLM's word list, of shape [1, 2, N]: all ids, then each word's end, padded with -1."""
    ids = [token for word in words for token in word] or [0]
    ends = list(accumulate(len(word) for word in words if word))
    return [[ids, ends + [-1] * (len(ids) - len(ends))]]


def unpack_words(packed: Any) -> list[list[int]]:
    if packed is None or packed.size == 0:
        return []
    ids, ends = packed[0].tolist()
    return [ids[start:end] for start, end in pairwise([0, *(end for end in ends if end > 0)])]
