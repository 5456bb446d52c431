"""A request to a `tensorrt_llm` model of our own, read with the names and defaults of TensorRT-LLM's."""

import json
from dataclasses import dataclass
from typing import Any

import triton_python_backend_utils as backend

from trtbake_server.models import tensors
from trtbake_server.models.generation import Generation

FINAL = backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# Fields of a generation, by the optional tensor that sets them.
SCALARS = {
    "end_id": "end_id",
    "min_tokens": "min_tokens",
    "temperature": "temperature",
    "runtime_top_k": "top_k",
    "runtime_top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "prompt_ignore_length": "prompt_ignore_length",
    "seed": "seed",
    "lora_task_id": "adapter",
}


def is_decoupled(arguments: dict[str, str]) -> bool:
    return bool(backend.using_decoupled_model_transaction_policy(json.loads(arguments["model_config"])))


@dataclass(frozen=True)
class RequestReader:
    """What it refuses with a ValueError could end every running request in the engine."""

    decoupled: bool
    max_prompt_tokens: int
    max_seq_len: int
    vocabulary: int

    def is_streamed(self, request: Any) -> bool:
        if (streaming := tensors.scalar(request, "streaming", False)) and not self.decoupled:
            raise ValueError("this image was built with `streaming: false`")
        return bool(streaming)

    def generation(self, request: Any) -> Generation:
        if len(ids := tensors.array(request, "input_ids")) != 1:
            raise ValueError("send one prompt per request; requests are batched by the server")
        prompt, max_tokens = ids[0].tolist(), tensors.scalar(request, "request_output_len")
        if not 0 < len(prompt) <= self.max_prompt_tokens:
            raise ValueError(f"the prompt has {len(prompt)} tokens; it may have 1 to {self.max_prompt_tokens}")
        if max_tokens < 1:
            raise ValueError("max_tokens must be at least 1")
        if min(prompt) < 0 or max(prompt) >= self.vocabulary:
            raise ValueError(f"token ids must be from 0 to {self.vocabulary - 1}")
        if (bias := tensors.array(request, "embedding_bias")) is not None and bias.size != self.vocabulary:
            raise ValueError(f"embedding_bias must have {self.vocabulary} numbers, one for each token")
        given = {field: tensors.scalar(request, name) for name, field in SCALARS.items()}
        return Generation(
            prompt=prompt,
            max_tokens=min(max_tokens, self.max_seq_len - len(prompt)),
            stop_words=tensors.unpack_words(tensors.array(request, "stop_words_list")),
            bad_words=tensors.unpack_words(tensors.array(request, "bad_words_list")),
            bias=None if bias is None else bias[0],
            **{field: value for field, value in given.items() if value is not None},
        )


def guide_of(request: Any) -> tuple[str, str] | None:
    """Its kind and its text."""
    if not (kind := tensors.scalar(request, "guided_decoding_guide_type")):
        return None
    return kind.decode(), tensors.scalar(request, "guided_decoding_guide", b"").decode()


def response_with(request: Any, tokens: list[int], **more: Any) -> Any:
    # The Python backend drops an empty tensor, so a response without tokens is padded. Its length says 0.
    return tensors.response_for_sender(request, output_ids=[[tokens or [0]]], sequence_length=[[len(tokens)]], **more)
