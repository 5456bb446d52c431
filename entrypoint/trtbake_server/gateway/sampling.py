"""Turn a request's parameters into generations, or refuse those that the engine can't honour."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtbake_server.gateway.errors import invalid, unsupported
from trtbake_server.gateway.generation import Generation, Setting
from trtbake_server.gateway.schema import Request
from trtbake_server.gateway.speculation import Speculation
from trtbake_server.gateway.tensors import Tensors
from trtbake_server.gateway.vocabulary import Vocabulary
from trtbake_server.manifest import Manifest

# A quantized engine's logits are float16. Divided by much less they overflow, and the text is garbage.
GREEDY_BELOW_TEMPERATURE = 0.01
GREEDY_BELOW_TOP_P = 1e-5
# The backend is greedy unless it gets a top_k or top_p, whatever the temperature.
GREEDY: dict[str, Setting] = {"temperature": 1, "runtime_top_k": 1, "runtime_top_p": 1}
NEUTRAL_PENALTIES = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
ONLY_ON_CPU = "Only a CPU image has them."


@dataclass(frozen=True)
class Sampling:
    request: Request
    manifest: Manifest
    vocabulary: Vocabulary
    tensors: Tensors
    default_max_tokens: int

    @property
    def _speculation(self) -> Speculation:
        return Speculation(self.manifest.speculation)

    @property
    def end_tokens(self) -> list[int]:
        own = [] if self.request.ignore_eos else self.vocabulary.end_tokens
        return list(dict.fromkeys([*own, *self.vocabulary.known(self.request.stop_token_ids, "stop_token_ids")]))

    def generations(
        self, prompts: Sequence[Sequence[int]], guide: Mapping[str, Setting], adapter_id: int | None
    ) -> list[Generation]:
        """`n` for the first prompt, then `n` for the next."""
        request, ends = self.request, self.end_tokens
        self._check_scores()
        for name in ("ignore_eos", "min_tokens", "bad_words"):
            if guide and getattr(request, name):
                raise unsupported(name, "it could leave a guided answer no way to go on or to end. Leave it out.")
        # The engine would keep an end token and its score to itself. Those who score prompts count on getting it.
        if request.scores_prompt and not (guide or request.min_tokens):
            ends = []
        settings = {**self._drawing(), **self._penalties(), **guide, "streaming": self.manifest.streaming}
        settings["end_id"] = ends[0] if ends else -1
        if request.min_tokens:
            # With no end token the engine has nothing to hold back, and stop strings are the gateway's own.
            if ends:
                self._speculation.require("min_tokens", "min_tokens", "Leave it out, send `ignore_eos` too")
            self._require("min_tokens", "min_tokens")
            settings["min_tokens"] = request.min_tokens
        if adapter_id:
            settings["lora_task_id"] = adapter_id
        # The engine would stop at one of these even before `min_tokens`. The gateway watches for them too.
        stop_tokens = () if request.min_tokens else ends[1:]
        bad_words, bias = self._bad_words(), self._bias()
        return [
            Generation(
                prompt,
                self._answer_length(len(prompt)),
                stop_tokens,
                settings | self._seed(settings, choice),
                bad_words=bad_words,
                bias=bias,
                alternatives=request.alternatives,
                scores_prompt=request.scores_prompt,
            )
            for prompt in prompts
            for choice in range(request.n)
        ]

    def _answer_length(self, prompt_length: int) -> int:
        """The engine writes at least one token, also where none is wanted."""
        asked, least = self.request.answer_limit, self.request.min_tokens
        wanted = max(self.default_max_tokens, least) if asked is None else asked
        if least > (length := min(wanted, self.manifest.max_seq_len - prompt_length)):
            raise invalid("min_tokens", f"it is {least}, but the answer may have only {length}. Lower it.")
        return max(length, 1)

    def _check_scores(self) -> None:
        request, tensors = self.request, self.tensors
        if request.alternatives is not None:
            self._speculation.require("logprobs", request.scores_field)
        if request.alternatives is not None and not tensors.gives_scores:
            raise unsupported(request.scores_field, "this image's engine gives no log probabilities. Leave it out.")
        if request.scores_prompt and not tensors.scores_prompts:
            raise unsupported("echo", f"this image gives no log probabilities of a prompt. {ONLY_ON_CPU}")
        if request.alternatives and not tensors.gives_alternatives:
            name = "top_logprobs" if "top_logprobs" in type(request).model_fields else "logprobs"
            reason = f"this image gives no log probabilities of other tokens than the chosen ones. {ONLY_ON_CPU}"
            raise unsupported(name, f"{reason} Send 0.")

    def _require(self, name: str, tensor: str) -> None:
        if not self.tensors.accepts(tensor):
            raise unsupported(name, "this image's engine doesn't have it. Leave it out.")

    def _value(self, name: str, neutral: float, feature: str) -> Any:
        """The model's own default counts only where the backend can follow it."""
        defaults = {} if self._speculation.lacks(feature) else self.vocabulary.sampling
        asked = getattr(self.request, name)
        return defaults.get(name, neutral) if asked is None else asked

    def _drawing(self) -> dict[str, Setting]:
        """How each token is chosen."""
        temperature, top_p = self._value("temperature", 1, "sampling"), self._value("top_p", 1, "sampling")
        if temperature < GREEDY_BELOW_TEMPERATURE or top_p < GREEDY_BELOW_TOP_P:
            return GREEDY
        top_k = min(max(int(self._value("top_k", 0, "sampling")), 0), self.vocabulary.size)
        if not self._speculation.lacks("sampling"):
            return {"temperature": temperature, "runtime_top_k": top_k, "runtime_top_p": top_p}
        # A seed asks only for the same answer each time, which a greedy one is.
        draws = {"temperature": self.request.temperature, "top_p": top_p < 1, "top_k": top_k, "n": self.request.n > 1}
        for name, is_asked in draws.items():
            if is_asked and top_k != 1:
                self._speculation.require("sampling", name, "Leave it out or send `temperature: 0` for a greedy answer")
        return GREEDY

    def _penalties(self) -> dict[str, Setting]:
        settings: dict[str, Setting] = {}
        for name, neutral in NEUTRAL_PENALTIES.items():
            if (given := self._value(name, neutral, "penalties")) != neutral:
                self._speculation.require("penalties", name)
                if name != "repetition_penalty" and self.tensors.offsets_penalties:
                    self._speculation.require("logit_bias", name, "This penalty needs one. Leave it out")
                self._require(name, name)
                settings[name] = given
        return settings

    def _seed(self, settings: Mapping[str, Setting], choice: int) -> dict[str, Setting]:
        if settings["runtime_top_k"] == 1:
            return {}
        if self.request.seed is not None:
            self._speculation.require("seed", "seed")
            return {"seed": (self.request.seed + choice) % 2**64}
        # TensorRT-LLM's default seed is always 0. The CPU engine is random by itself, and slower with a seed.
        is_random = self.manifest.toolchain == "cpu" or self._speculation.lacks("seed")
        return {} if is_random else {"seed": secrets.randbits(64)}

    def _bias(self) -> dict[int, float]:
        self.vocabulary.known(list(self.request.logit_bias), "logit_bias")
        if bias := {token: amount for token, amount in self.request.logit_bias.items() if amount}:
            self._speculation.require("logit_bias", "logit_bias")
            self._require("logit_bias", "embedding_bias")
        return bias

    def _bad_words(self) -> list[tuple[int, ...]]:
        """A word has other tokens after a space than at the start of a line."""
        words = [word.lstrip() for word in self.request.bad_words if word.strip()]
        texts = [*filter(None, self.request.bad_words), *words, *(f" {word}" for word in words)]
        if texts:
            self._speculation.require("bad_words", "bad_words")
            self._require("bad_words", "bad_words_list")
        return list(dict.fromkeys(tuple(self.vocabulary.encode(text)) for text in dict.fromkeys(texts)))
