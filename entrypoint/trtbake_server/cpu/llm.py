"""The `tensorrt_llm` model of a CPU image: TensorRT-LLM's core tensors in front of CTranslate2."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import triton_python_backend_utils as backend

from trtbake_server.cpu.engine import CpuGenerator
from trtbake_server.cpu.generation import Generation
from trtbake_server.cpu.guide import GrammarGuide, grammar_of
from trtbake_server.cpu.scores import Scores
from trtbake_server.models import tensors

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
}


class Llm:
    def initialize(self, arguments: dict[str, str]) -> None:
        config, parameters = json.loads(arguments["model_config"]), tensors.parameters(arguments)
        self.decoupled = backend.using_decoupled_model_transaction_policy(config)
        self.max_seq_len = int(parameters["max_seq_len"])
        self.vocabulary = len(json.loads(Path(parameters["gpt_model_path"], "vocabulary.json").read_text()))
        self.tokenizer_path = f"{parameters['tokenizer_dir']}/tokenizer.json"
        self.engine = CpuGenerator(parameters["gpt_model_path"], concurrency=config["max_batch_size"])
        self.pool = ThreadPoolExecutor(config["max_batch_size"])
        # For each request that waits or runs: what stops it, and its id.
        self.unfinished: dict[threading.Event, str] = {}
        # The logits of one long prompt take hundreds of megabytes.
        self.scoring = threading.Lock()

    def execute(self, requests: list[Any]) -> None:
        """It waits for no generation, or a request to stop one could not reach it."""
        for request in requests:
            sender = request.get_response_sender()
            if tensors.scalar(request, "stop"):
                self._stop(request.request_id())
                sender.send(tensors.response(), FINAL)
            else:
                self.unfinished[stopped := threading.Event()] = request.request_id()
                self.pool.submit(self._serve, request, sender, stopped)

    def finalize(self) -> None:
        self.pool.shutdown()

    def _stop(self, wanted: str) -> None:
        for stopped, request_id in self.unfinished.copy().items():
            if wanted and request_id == wanted:
                stopped.set()

    def _serve(self, request: Any, sender: Any, stopped: threading.Event) -> None:
        try:
            last = self._generate(request, sender, lambda: not (stopped.is_set() or sender.is_cancelled()))
        except Exception as error:  # Whatever it is, the client must hear of it and not wait forever.
            last = tensors.failure(str(error))
        del self.unfinished[stopped]
        # The flag goes with the last response: an unstreamed request must get exactly one.
        sender.send(last, FINAL)

    def _generate(self, request: Any, sender: Any, is_wanted: Callable[[], bool]) -> Any:
        """Sends the tokens of a stream, and returns the last response."""
        if (streaming := tensors.scalar(request, "streaming", False)) and not self.decoupled:
            raise ValueError("this image was built with `streaming: false`")
        asked = self._generation(request)
        alternatives = min(max(tensors.scalar(request, "num_top_log_probs", 0), 0), self.vocabulary)
        of_prompt, of_answer = Scores("prompt", alternatives), Scores("output", alternatives)

        def response(tokens: list[int]) -> Any:
            # The Python backend drops an empty tensor, so a response without tokens is padded. Its length says 0.
            ids = {"output_ids": [[tokens or [0]]], "sequence_length": [[len(tokens)]]}
            return tensors.response_for_sender(request, **ids, **of_prompt.take(), **of_answer.take())

        def on_token(token: int) -> bool:
            if streaming:
                sender.send(response([token]))
            return is_wanted()

        def score(token: int, logits: Any, changed: Any) -> None:
            of_answer.add(token, logits)

        if tensors.scalar(request, "return_prompt_log_probs") and len(asked.prompt) > 1:
            with self.scoring:
                if is_wanted():
                    for token, logits in zip(asked.prompt[1:], self.engine.logits(asked.prompt[:-1]), strict=True):
                        of_prompt.add(token, logits)
                    del logits  # The last row would keep them all.
        watcher = score if tensors.scalar(request, "return_log_probs") else None
        tokens = self.engine.generate(asked, on_token, watcher) if is_wanted() else []
        return None if streaming and tokens else response(tokens)

    def _generation(self, request: Any) -> Generation:
        if len(ids := tensors.array(request, "input_ids")) != 1:
            raise ValueError("send one prompt per request; requests are batched by the server")
        prompt, max_tokens = ids[0].tolist(), tensors.scalar(request, "request_output_len")
        if not 0 < len(prompt) < self.max_seq_len:
            raise ValueError(f"the prompt has {len(prompt)} tokens; it may have 1 to {self.max_seq_len - 1}")
        if max_tokens < 1:
            raise ValueError("max_tokens must be at least 1")
        if not all(0 <= token < self.vocabulary for token in prompt):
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
            guide=self._guide(request),
            **{field: value for field, value in given.items() if value is not None},
        )

    def _guide(self, request: Any) -> GrammarGuide | None:
        if not (kind := tensors.scalar(request, "guided_decoding_guide_type")):
            return None
        grammar = grammar_of(kind.decode(), tensors.scalar(request, "guided_decoding_guide", b"").decode())
        end_id = tensors.scalar(request, "end_id", -1)
        return GrammarGuide(grammar, self.tokenizer_path, end_id=end_id, vocabulary=self.vocabulary)
