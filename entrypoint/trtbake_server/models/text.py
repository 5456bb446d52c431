"""The preprocessing and postprocessing models: text to token ids, and back."""

import json
from pathlib import Path
from typing import Any

import numpy
from tokenizers import Tokenizer

from trtbake_server.models import tensors


class _WithTokenizer:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.folder = Path(tensors.parameters(arguments)["tokenizer_dir"])
        self.tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        # A tokenizer saved during training may still cut or pad what it is given.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()


class Preprocessing(_WithTokenizer):
    def initialize(self, arguments: dict[str, str]) -> None:
        super().initialize(arguments)
        self.end_id = self._end_id()

    def _end_id(self) -> int:
        """The tokenizer's one end token, as NVIDIA's preprocessing takes it."""
        for name in ("tokenizer_config.json", "special_tokens_map.json"):
            path = self.folder / name
            if path.exists() and (token := json.loads(path.read_bytes()).get("eos_token")):
                text = token["content"] if isinstance(token, dict) else token
                return int(self.tokenizer.encode(text, add_special_tokens=False).ids[0])
        return int(numpy.ravel(json.loads((self.folder / "config.json").read_bytes()).get("eos_token_id", -1))[0])

    def _words(self, request: Any, name: str) -> Any:
        given = tensors.array(request, name)
        words = [] if given is None else [word.decode() for word in given.reshape(-1)]
        return tensors.pack_words([self.tokenizer.encode(word, add_special_tokens=False).ids for word in words])

    def _encode(self, request: Any) -> Any:
        if len(queries := tensors.array(request, "QUERY")) != 1:
            return tensors.failure("send one prompt per request; requests are batched by the server")
        try:
            ids = self.tokenizer.encode(queries[0][0].decode()).ids
            stop_words, bad_words = (
                self._words(request, "STOP_WORDS_DICT"),
                self._words(request, "BAD_WORDS_DICT"),
            )
        except UnicodeDecodeError:
            return tensors.failure("the text is not UTF-8")
        if not ids:
            return tensors.failure("text_input is empty")
        return tensors.response(
            INPUT_ID=[ids],
            REQUEST_INPUT_LEN=[[len(ids)]],
            STOP_WORDS_IDS=stop_words,
            BAD_WORDS_IDS=bad_words,
            OUT_END_ID=[[tensors.scalar(request, "END_ID", self.end_id)]],
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._encode(request) for request in requests]


class Postprocessing(_WithTokenizer):
    def _decode(self, request: Any) -> Any:
        length = tensors.scalar(request, "SEQUENCE_LENGTH")
        ids = tensors.array(request, "TOKENS_BATCH").reshape(-1)[:length].tolist() if length else []
        return tensors.response(OUTPUT=numpy.array([self.tokenizer.decode(ids).encode()], object))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._decode(request) for request in requests]
