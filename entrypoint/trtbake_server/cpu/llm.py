"""The `tensorrt_llm` model of a CPU image: TensorRT-LLM's core tensors in front of CTranslate2."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbake_server.cpu.engine import CpuGenerator
from trtbake_server.cpu.guide import GrammarGuide, grammar_of
from trtbake_server.cpu.scores import Scores
from trtbake_server.models import tensors
from trtbake_server.models.adapters import adapter_folders, for_adapter
from trtbake_server.models.requests import FINAL, RequestReader, guide_of, is_decoupled, response_with


class Llm:
    def initialize(self, arguments: dict[str, str]) -> None:
        config, parameters = json.loads(arguments["model_config"]), tensors.parameters(arguments)
        self.vocabulary = len(json.loads(Path(parameters["gpt_model_path"], "vocabulary.json").read_text()))
        length = int(parameters["max_seq_len"])
        self.reader = RequestReader(is_decoupled(arguments), length - 1, length, self.vocabulary)
        self.tokenizer_path = f"{parameters['tokenizer_dir']}/tokenizer.json"
        folders = {0: Path(parameters["gpt_model_path"]), **adapter_folders(Path(parameters["adapters_dir"]))}
        # By adapter. Each is a whole model, which that adapter was merged into.
        self.engines = {
            adapter: CpuGenerator(str(folder), concurrency=config["max_batch_size"])
            for adapter, folder in folders.items()
        }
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
        streaming = self.reader.is_streamed(request)
        asked = replace(self.reader.generation(request), guide=self._guide(request))
        engine = for_adapter(self.engines, asked.adapter)
        alternatives = min(max(tensors.scalar(request, "num_top_log_probs", 0), 0), self.vocabulary)
        of_prompt, of_answer = Scores("prompt", alternatives), Scores("output", alternatives)

        def response(tokens: list[int]) -> Any:
            return response_with(request, tokens, **of_prompt.take(), **of_answer.take())

        def on_token(token: int) -> bool:
            if streaming:
                sender.send(response([token]))
            return is_wanted()

        def score(token: int, logits: Any, changed: Any) -> None:
            of_answer.add(token, logits)

        if tensors.scalar(request, "return_prompt_log_probs") and len(asked.prompt) > 1:
            with self.scoring:
                if is_wanted():
                    for token, logits in zip(asked.prompt[1:], engine.logits(asked.prompt[:-1]), strict=True):
                        of_prompt.add(token, logits)
                    del logits  # The last row would keep them all.
        watcher = score if tensors.scalar(request, "return_log_probs") else None
        tokens = engine.generate(asked, on_token, watcher) if is_wanted() else []
        return None if streaming and tokens else response(tokens)

    def _guide(self, request: Any) -> GrammarGuide | None:
        if not (guide := guide_of(request)):
            return None
        grammar = grammar_of(*guide)
        end_id = tensors.scalar(request, "end_id", -1)
        return GrammarGuide(grammar, self.tokenizer_path, end_id=end_id, vocabulary=self.vocabulary)
