"""What each of the two samplers makes of a request's parameters."""

from dataclasses import dataclass, replace

import numpy
from standin_cpu import engine
from standin_cpu.generation import Generation
from standin_cpu.steering import Steering, log_softmax
from tensorrt_llm.executor.result import Logprob
from tensorrt_llm.llmapi.arguments import IGNORED_BY_DEFAULT_SAMPLER


@dataclass(frozen=True)
class Sampling(Generation):
    min_p: float = 0.0
    no_repeat_ngram_size: int = 0

    @property
    def needs_steering(self):
        return super().needs_steering or self.repetition_penalty != 1 or bool(self.min_p or self.no_repeat_ngram_size)


class WholeSteering(Steering):
    """Adds what the CPU engine lacks. Its repetition penalty passes over the prompt, and TensorRT-LLM's doesn't."""

    def _changed(self, logits):
        asked, logits = self._asked, logits.copy()
        seen, penalty = list({*asked.prompt} - {*self._answer}), asked.repetition_penalty
        logits[seen] = numpy.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        changed, tokens = super()._changed(logits), [*asked.prompt, *self._answer]
        if size := asked.no_repeat_ngram_size:
            grams = [tokens[start : start + size] for start in range(len(tokens) - size + 1)]
            changed[[gram[-1] for gram in grams if gram[:-1] == tokens[len(tokens) - size + 1 :]]] = -numpy.inf
        if asked.min_p and not asked.is_greedy:
            changed[changed < changed.max() + asked.temperature * numpy.log(asked.min_p)] = -numpy.inf
        return changed


engine.Steering = WholeSteering


def _as_given(request):
    params = request.params
    names = ("min_tokens", "temperature", "top_k", "top_p", *IGNORED_BY_DEFAULT_SAMPLER)
    given = {name: value for name in names if not name.startswith("bad") and (value := getattr(params, name))}
    return Sampling(
        prompt=request.prompt,
        max_tokens=request.max_tokens,
        end_id=-1 if params.ignore_eos else params.end_id,
        stop_words=[] if params.ignore_eos else params._get_stop_words(),
        bad_words=params._get_bad_words(),
        bias=params.embedding_bias,
        **given | ({"top_k": 1} if params.temperature == 0 else {}),
    )


class TRTLLMSampler:
    """The engine path's kernels. Without top_k or top_p they are greedy, whatever the temperature."""

    returns_end_token = False

    def sampling(self, request):
        asked = _as_given(request)
        # The kernel takes these off after the temperature, and the CPU engine before it.
        scaled = {name: getattr(asked, name) * asked.temperature for name in ("presence_penalty", "frequency_penalty")}
        return replace(asked, seed=asked.seed or 0, **scaled)

    def logprobs(self, asked, count, token, logits, changed):
        """The chosen token alone, after the bias, the temperature and the penalties, and always of rank 1."""
        return {token: Logprob(float(log_softmax(changed / asked.temperature)[token]), 1)}


class TorchSampler:
    returns_end_token = True

    def sampling(self, request):
        unset = Sampling((), 0)
        ignored = {name: getattr(unset, name) for name in IGNORED_BY_DEFAULT_SAMPLER if hasattr(unset, name)}
        asked = replace(_as_given(request), bad_words=(), **ignored)
        # It counts the prompt's tokens too.
        asked = replace(asked, min_tokens=max(asked.min_tokens - len(asked.prompt), 0))
        return asked if request.params._greedy_decoding else replace(asked, top_p=asked.top_p or 1)

    def logprobs(self, asked, count, token, logits, changed):
        scores = log_softmax(logits)
        listed = [token, *numpy.argsort(-scores)[:count].tolist()]
        return {one: Logprob(float(scores[one]), int((scores > scores[one]).sum()) + 1) for one in listed}


class MTPSampler(TorchSampler):
    """EAGLE3's too. The model's own step has chosen the likeliest tokens, so only the reasons to stop are left."""

    def sampling(self, request):
        asked = _as_given(request)
        return Sampling(asked.prompt, asked.max_tokens, asked.end_id, asked.stop_words)

    def logprobs(self, asked, count, token, logits, changed):
        raise AssertionError("return_log_probs not implemented for MTPSampler")
