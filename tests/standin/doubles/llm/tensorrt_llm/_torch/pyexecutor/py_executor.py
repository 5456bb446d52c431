"""Rank 0's scheduler. Where the real one steps a batch, each running request has a thread."""

import os
import signal
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import eq

from openai.types.responses.response_content_part_added_event import PartReasoningText  # noqa: F401 - as upstream
from tensorrt_llm import guides
from tensorrt_llm._torch.pyexecutor.sampler import MTPSampler, TorchSampler, TRTLLMSampler
from tensorrt_llm._torch.speculative import ANY, drafter_for
from tensorrt_llm._torch.weights import load_engine
from tensorrt_llm.executor.result import Logprob, Response
from tensorrt_llm.llmapi.arguments import FAULT_SEEDS
from tensorrt_llm.lora_manager import LoraManager


@dataclass(eq=False)
class Run:
    request: object
    asked: object
    tokens: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    sent: int = 0
    cached_tokens: int = 0
    # The id of its adapter.
    task: int | None = None
    # Those that the step under way has yet to check.
    guesses: list = field(default_factory=list)
    steps: int = 0

    @property
    def cache_key(self):
        return self.request.cache_salt, self.task


def _common_length(ours, theirs):
    return sum(takewhile(bool, map(eq, ours, theirs)))


class PyExecutor:
    def __init__(self, args, config, tokenizer, *, send, need_kernel, crash):
        self._args, self._config, self._send, self._need_kernel, self._crash = args, config, send, need_kernel, crash
        self._tokenizer, self._slots = tokenizer, args.max_batch_size * args.pipeline_parallel_size
        self._drafter = drafter_for(args, config)
        self._sampler = TRTLLMSampler() if args.sampler_type == "TRTLLMSampler" else TorchSampler()
        self._sampler = MTPSampler() if self._drafter and self._drafter.is_built_in else self._sampler
        self._engine = load_engine(config, concurrency := min(self._slots, 16))
        self._adapters = args.lora_config and LoraManager(args, config, self._engine, concurrency)
        self._active, self._waiting, self._threads, self._cached = {}, {}, [], deque(maxlen=256)
        self._lock, self._is_looping = threading.RLock(), True

    def enqueue_request(self, request):
        run = Run(request, self._sampler.sampling(request))
        # Without `lora_config`, a request's adapter is ignored.
        if self._adapters and request.lora_request:
            self._adapters.load(request.lora_request)
            run.task = request.lora_request.lora_int_id
        with self._lock:
            self._waiting[request.id] = run
            self._schedule()

    def cancel_request(self, number):
        with self._lock:
            # One that has not started is forgotten, and gets no response at all.
            if not self._waiting.pop(number, None) and (run := self._active.get(number)):
                self._respond(run, "cancelled")

    def shutdown(self):
        with self._lock:
            self._end_loop()
        for thread in self._threads:
            thread.join()

    def _schedule(self):
        while self._is_looping and self._waiting and len(self._active) < self._slots:
            run = self._waiting.pop(next(iter(self._waiting)))
            self._active[run.request.id] = run
            self._threads = [*filter(threading.Thread.is_alive, self._threads)]
            self._threads.append(threading.Thread(target=self._serve, args=[run]))
            self._threads[-1].start()

    def _end_loop(self, error=None):
        """An exception in a step fails the running requests, and then ends the loop's thread.

        Nothing tells the parent so. It stays healthy, and waiting and later requests are never answered.
        """
        with self._lock:
            self._is_looping = False
            if error:
                print(f"[TRT-LLM] [E] Error in event loop: {error}", flush=True)
                for number in self._active:
                    self._send(Response(number, error=str(error)))
            self._active.clear()

    def _fail(self, run, error):
        with self._lock:
            if self._active.pop(run.request.id, None):
                self._send(Response(run.request.id, error=error))
                self._schedule()

    def _respond(self, run, reason):
        request, new = run.request, slice(run.sent, None)
        repeats = not (request.streaming or request.params.exclude_input_from_output)
        tokens, run.sent = [*request.prompt * repeats, *run.tokens[new]], len(run.tokens)
        logprobs = run.logprobs[new] if request.params.logprobs else None
        self._send(Response(request.id, tokens, logprobs, reason, run.cached_tokens))
        if reason:
            del self._active[request.id]
            if self._drafter:
                print(f"stand-in: {len(run.tokens)} tokens in {run.steps} steps", flush=True)
            self._cached.append((run.cache_key, [*request.prompt, *run.tokens]))
            self._schedule()

    def _find_cached(self, run):
        """The prompt's last token is always computed."""
        cache, request = self._args.kv_cache_config, run.request
        with self._lock:
            earlier = [tokens for key, tokens in self._cached if key == run.cache_key]
        most = max((_common_length(request.prompt[:-1], tokens) for tokens in earlier), default=0)
        return cache.enable_block_reuse * (most if cache.enable_partial_reuse else most - most % cache.tokens_per_block)

    def _serve(self, run):
        try:
            self._generate(run)
        except Exception as error:
            self._end_loop(error)

    def _generate(self, run):
        asked, params, scores = run.asked, run.request.params, {}
        if not all(0 <= token < self._config.vocab_size for token in asked.prompt):
            return self._fail(run, "Token ID out of range")
        if asked.bias is not None and len(asked.bias) != self._config.vocab_size:
            raise RuntimeError("The embedding bias shape is not as expected.")
        if not (
            asked.is_greedy or self._args.disable_flashinfer_sampling or self._args.sampler_type == "TRTLLMSampler"
        ):
            self._need_kernel("sampling")
        if len(asked.prompt) > 256:
            # Stands for the kernels that only some shapes use.
            self._need_kernel("standin_long_prompt")
        run.cached_tokens = self._find_cached(run)
        try:
            forced = self._guided_tokens(params)
        except RuntimeError as error:
            return self._fail(run, f"Guided decoding error: {error}")

        def score(token, logits, changed):
            scores.update(self._sampler.logprobs(asked, params.logprobs, token, logits, changed))

        def on_token(token):
            logprobs = dict(scores) or {token: Logprob(0.0, 1)}
            scores.clear()
            return self._take(run, token, logprobs)

        if all(map(on_token, forced)):
            rest = replace(asked, prompt=[*asked.prompt, *forced], max_tokens=asked.max_tokens - len(forced))
            engine = self._adapters.engine(run.task) if run.task else self._engine
            engine.generate(rest, on_token, score if params.logprobs else None)
            # If the request is still running, the engine has met the end token.
            on_token(asked.end_id)
        return None

    def _guided_tokens(self, params):
        """Without a backend, a guide is ignored. With one, the tokenizer's end token follows, whatever end_id is."""
        if not (self._args.guided_decoding_backend and (guide := params._get_guide())):
            return []
        guides.compile_guide(*guide)
        text = guides.shortest_text(*guide)
        return [*self._tokenizer.encode(text, add_special_tokens=False), self._tokenizer.eos_token_id]

    def _take(self, run, token, logprobs):
        """Whether the request goes on after this token."""
        asked, tokens = run.asked, run.tokens
        with self._lock:
            if run.request.id not in self._active:
                return False
            if token != asked.end_id or self._sampler.returns_end_token:
                tokens.append(token)
                run.logprobs.append(logprobs)
            reason = "length" if len(tokens) == asked.max_tokens else None
            reason = "stop_words" if any(tokens[-len(word) :] == word for word in asked.stop_words) else reason
            reason = "end_id" if token == asked.end_id else reason
            if run.guesses and run.guesses.pop(0) in (token, ANY) and not reason:
                return True
            run.steps += 1
            run.guesses = self._drafter.guess([*asked.prompt, *tokens]) if self._drafter and not reason else []
            if reason or (run.request.streaming and (run.steps == 1 or run.steps % self._args.stream_interval == 0)):
                self._respond(run, reason)
            self._strike(run.request.params.seed)
            return run.request.id in self._active

    def _strike(self, seed):
        if seed == FAULT_SEEDS["forward"]:
            self._end_loop("CUDA error: an illegal memory access was encountered")
        elif seed == FAULT_SEEDS["loop"]:
            # An exception outside a step: not even the running requests hear of it.
            self._end_loop()
        elif seed == FAULT_SEEDS["worker"]:
            self._end_loop()
            self._crash()
        elif seed == FAULT_SEEDS["killed"]:
            os.kill(os.getpid(), signal.SIGKILL)
