"""The `tensorrt_llm` model of a CPU image: TensorRT-LLM's core tensors in front of CTranslate2."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import triton_python_backend_utils as backend

from trtbake_server.cpu import tensors
from trtbake_server.cpu.engine import CpuGenerator, Generation

FINAL = backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# Fields of a generation, by the optional tensor that sets them.
SCALARS = {
    "end_id": "end_id",
    "min_tokens": "min_tokens",
    "temperature": "temperature",
    "runtime_top_k": "top_k",
    "runtime_top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
    "seed": "seed",
}


def tokens_response(tokens: list[int]) -> Any:
    # The Python backend drops an empty tensor, so a response without tokens is padded. Its length says 0.
    return tensors.response(output_ids=[[tokens or [0]]], sequence_length=[[len(tokens)]])


def read_generation(request: Any) -> Generation:
    if len(ids := tensors.array(request, "input_ids")) != 1:
        raise ValueError("send one prompt per request; requests are batched by the server")
    given = {field: tensors.scalar(request, name) for name, field in SCALARS.items()}
    return Generation(
        prompt=ids[0].tolist(),
        max_tokens=tensors.scalar(request, "request_output_len"),
        stop_words=tensors.unpack_words(tensors.array(request, "stop_words_list")),
        bad_words=tensors.unpack_words(tensors.array(request, "bad_words_list")),
        **{field: value for field, value in given.items() if value is not None},
    )


class Llm:
    def initialize(self, arguments: dict[str, str]) -> None:
        config, parameters = json.loads(arguments["model_config"]), tensors.parameters(arguments)
        self.decoupled = backend.using_decoupled_model_transaction_policy(config)
        self.max_seq_len = int(parameters["max_seq_len"])
        self.vocabulary = len(json.loads(Path(parameters["gpt_model_path"], "vocabulary.json").read_text()))
        self.engine = CpuGenerator(parameters["gpt_model_path"], concurrency=config["max_batch_size"])
        self.pool = ThreadPoolExecutor(config["max_batch_size"])

    def execute(self, requests: list[Any]) -> list[Any] | None:
        if not self.decoupled:
            return list(self.pool.map(self._last_response, requests))
        for request in requests:
            self.pool.submit(self._serve, request, request.get_response_sender())
        return None

    def finalize(self) -> None:
        self.pool.shutdown()

    def _serve(self, request: Any, sender: Any) -> None:
        streaming = tensors.scalar(request, "streaming", False)

        def on_token(token: int) -> bool:
            if streaming:
                sender.send(tokens_response([token]))
            return not sender.is_cancelled()

        # The flag goes with the last response: an unstreamed request must get exactly one.
        sender.send(self._last_response(request, on_token), FINAL)

    def _last_response(self, request: Any, on_token: Callable[[int], bool] = lambda token: True) -> Any:
        streaming = tensors.scalar(request, "streaming", False)
        try:
            if streaming and not self.decoupled:
                raise ValueError("this image was built with `streaming: false`")
            tokens = self.generate(request, on_token)
        except Exception as error:  # Whatever it is, the client must hear of it and not wait forever.
            return tensors.failure(str(error))
        return None if streaming and tokens else tokens_response(tokens)

    def generate(self, request: Any, on_token: Callable[[int], bool]) -> list[int]:
        asked = read_generation(request)
        if not 0 < len(asked.prompt) < self.max_seq_len:
            raise ValueError(f"the prompt has {len(asked.prompt)} tokens; it may have 1 to {self.max_seq_len - 1}")
        if asked.max_tokens < 1:
            raise ValueError("max_tokens must be at least 1")
        if not all(0 <= token < self.vocabulary for token in asked.prompt):
            raise ValueError(f"token ids must be from 0 to {self.vocabulary - 1}")
        room = self.max_seq_len - len(asked.prompt)
        return self.engine.generate(replace(asked, max_tokens=min(asked.max_tokens, room)), on_token)
