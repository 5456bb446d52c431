"""A generation as the tensors of Triton's `tensorrt_llm` model, and that model's responses as steps."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy
from tritonclient.grpc import service_pb2
from tritonclient.utils import serialize_byte_tensor, triton_to_np_dtype

from trtbake_server.gateway.generation import Generation, Score, Step

MODEL = "tensorrt_llm"
# TensorRT-LLM 0.19 and 0.20 renamed these.
EARLIER_NAMES = {
    "seed": "random_seed",
    "min_tokens": "min_length",
    "return_perf_metrics": "return_kv_cache_reuse_stats",
}
# The bias takes the type of the logits, and in a quantized engine that is float16.
LARGEST_BIAS = 60_000


class CacheReport(NamedTuple):
    """The output that tells how much of the prompt came from the cache, and the tokens in its unit."""

    tensor: str
    tokens: int


class Tensors:
    """What this image's model takes and gives. `engine` is the config.json in the engine's folder."""

    def __init__(self, metadata: Any, vocabulary_size: int, engine: Mapping[str, Any] | None = None) -> None:
        self._datatypes: dict[str, str] = {tensor.name: tensor.datatype for tensor in metadata.inputs}
        # A bias of any other length than the engine's own ends every running request.
        model = (engine := engine or {}).get("pretrained_config") or engine.get("text_config") or engine
        self._vocabulary_size: int = model.get("vocab_size", vocabulary_size)
        plugins = engine.get("build_config", {}).get("plugin_config", {})
        self._cache_report: CacheReport | None = None
        if any(tensor.name == "cached_tokens" for tensor in metadata.outputs):
            self._cache_report = CacheReport("cached_tokens", 1)
        elif plugins.get("use_paged_context_fmha") and self.accepts("return_perf_metrics"):
            self._cache_report = CacheReport("kv_cache_reused_blocks", plugins.get("tokens_per_block", 0))
        self.gives_scores = self.accepts("return_log_probs")
        # Only the CPU model has these two. TensorRT-LLM would have to send all logits of every position.
        self.gives_alternatives = self.accepts("num_top_log_probs")
        self.scores_prompts = self.accepts("return_prompt_log_probs")
        # Whether a bias keeps the presence and frequency penalties from counting the prompt.
        self.offsets_penalties = self.accepts("embedding_bias") and not self.accepts("prompt_ignore_length")

    def accepts(self, tensor: str) -> bool:
        return self._served_name(tensor) in self._datatypes

    def _served_name(self, tensor: str) -> str:
        return tensor if tensor in self._datatypes else EARLIER_NAMES.get(tensor, tensor)

    def reader(self, asked: Generation) -> "ResponseReader":
        return ResponseReader(asked, self._cache_report)

    def request(self, asked: Generation) -> Any:
        outputs = [{"name": name} for name in self._outputs(asked)]
        request = service_pb2.ModelInferRequest(model_name=MODEL, outputs=outputs)
        request.parameters["triton_enable_empty_final_response"].bool_param = True
        for tensor, given in self._inputs(asked):
            datatype = self._datatypes[name := self._served_name(tensor)]
            values = numpy.asarray(given, triton_to_np_dtype(datatype))
            request.inputs.add(name=name, datatype=datatype, shape=(1, *values.shape))
            content = serialize_byte_tensor(values).item() if datatype == "BYTES" else values.tobytes()
            request.raw_input_contents.append(content)
        return request

    def _inputs(self, asked: Generation) -> Iterator[tuple[str, Any]]:
        settings = {"input_lengths": len(asked.prompt), "request_output_len": asked.max_tokens, **asked.settings}
        if settings.get("end_id", -1) == -1:
            # There is no end to hold back, and older kernels would then write in front of their buffer.
            settings.pop("min_tokens", None)
        if asked.alternatives is not None:
            settings["return_log_probs"] = True
        if asked.alternatives:
            settings["num_top_log_probs"] = asked.alternatives
        if asked.scores_prompt:
            settings["return_prompt_log_probs"] = True
        if self._cache_report and self.accepts("return_perf_metrics"):
            settings["return_perf_metrics"] = True
        bias = Counter(asked.bias)
        if settings.get("presence_penalty") or settings.get("frequency_penalty"):
            if self.offsets_penalties:
                bias.update(_penalties_of_prompt(asked))
            elif self.accepts("prompt_ignore_length"):
                settings["prompt_ignore_length"] = len(asked.prompt)
        yield "input_ids", asked.prompt
        yield from ((name, [value]) for name, value in settings.items())
        if asked.stop_tokens:
            yield "stop_words_list", _word_list([[token] for token in asked.stop_tokens])
        if bad_words := [word for word in asked.bad_words if word]:
            yield "bad_words_list", _word_list(bad_words)
        if bias:
            row = numpy.zeros(self._vocabulary_size, numpy.float32)
            row[list(bias)] = numpy.clip(list(bias.values()), -LARGEST_BIAS, LARGEST_BIAS)
            yield "embedding_bias", row

    def _outputs(self, asked: Generation) -> Iterator[str]:
        # The backend fails a request that doesn't ask for both.
        yield from ("output_ids", "sequence_length")
        if self._cache_report:
            yield self._cache_report.tensor
        for part, wanted in (("output", asked.alternatives is not None), ("prompt", asked.scores_prompt)):
            if wanted:
                yield f"{part}_log_probs"
            if wanted and asked.alternatives:
                yield from (f"{part}_top_ids", f"{part}_top_log_probs")


def _word_list(words: Sequence[Sequence[int]]) -> list[list[int]]:
    """All ids, and then where each word ends, padded with -1."""
    ids, ends = [token for word in words for token in word], list(accumulate(map(len, words)))
    return [ids, ends + [-1] * (len(ids) - len(ends))]


def _penalties_of_prompt(asked: Generation) -> dict[int, float]:
    """TensorRT-LLM's penalties count the prompt's tokens, and OpenAI's don't. This bias gives that share back.

    The kernel adds the bias, divides by the temperature, and then takes off the penalties.
    """
    presence, frequency = (float(asked.settings.get(f"{kind}_penalty", 0)) for kind in ("presence", "frequency"))
    temperature = float(asked.settings.get("temperature", 1))
    return {token: (presence + frequency * count) * temperature for token, count in Counter(asked.prompt).items()}


def _content(response: Any, name: str) -> bytes:
    """Nothing if the response has no such tensor: Triton's Python backend drops an empty one."""
    for index, tensor in enumerate(response.outputs):
        if tensor.name == name:
            content: bytes = response.raw_output_contents[index]
            return content
    return b""


class ResponseReader:
    """Gathers the responses to one request until they are taken."""

    def __init__(self, asked: Generation, cache_report: CacheReport | None) -> None:
        self._asked, self._cache_report = asked, cache_report
        self._step: Step | None = None
        self._is_first = True
        # Whether the last response has come, and the error that it told of, if any.
        self.final, self.failure = False, ""

    def add(self, reply: Any) -> None:
        """Takes a ModelStreamInferResponse."""
        if reply.error_message:
            self.final, self.failure = True, reply.error_message
            return
        response = reply.infer_response
        self.final = response.parameters["triton_final_response"].bool_param
        # A response may be padded, so only its stated length counts.
        count = int.from_bytes(_content(response, "sequence_length")[:4], "little")
        if not (count or (self._is_first and response.outputs)):
            return
        step = self._step = self._step or Step([], [])
        step.tokens += struct.unpack_from(f"<{count}i", _content(response, "output_ids"))
        if self._asked.alternatives is not None and count:
            step.scores = [*step.scores, *self._scores(response, "output", count)]
        if self._is_first:
            self._is_first = False
            self._read_prompt(response, step)

    def take(self) -> Step | None:
        """All that has gathered since the last time, if anything has."""
        step, self._step = self._step, None
        return step

    def _read_prompt(self, response: Any, step: Step) -> None:
        # The last token's own logits are always computed, so it never comes from the cache.
        rest = len(self._asked.prompt) - 1
        if _content(response, "prompt_log_probs"):
            step.prompt_scores = self._scores(response, "prompt", rest)
        if report := self._cache_report:
            units = int.from_bytes(_content(response, report.tensor), "little")
            step.cached_tokens = min(units * report.tokens, rest)

    def _scores(self, response: Any, part: str, count: int) -> list[Score]:
        # Each of TensorRT-LLM's streamed responses repeats the log probabilities of the whole answer so far.
        own = struct.unpack_from(f"<{count}f", _content(response, f"{part}_log_probs"), -4 * count)
        if not self._asked.alternatives:
            return [Score(logprob) for logprob in own]
        ids = numpy.frombuffer(_content(response, f"{part}_top_ids"), numpy.int32).reshape(count, -1)
        values = numpy.frombuffer(_content(response, f"{part}_top_log_probs"), numpy.float32).reshape(count, -1)
        rows = zip(own, ids.tolist(), values.tolist(), strict=True)
        return [Score(logprob, list(zip(tokens, logprobs, strict=True))) for logprob, tokens, logprobs in rows]
