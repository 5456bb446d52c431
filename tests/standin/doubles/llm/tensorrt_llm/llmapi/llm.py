"""A double of `LLM` on the PyTorch backend."""

import atexit
import json
import os
from importlib import import_module
from pathlib import Path

from tensorrt_llm import device_count, mpi_size, sm_version
from tensorrt_llm._torch.model_config import quantization
from tensorrt_llm.executor.proxy import GenerationExecutorProxy
from tensorrt_llm.executor.result import RequestError, RequestOutput
from tensorrt_llm.llmapi.arguments import GenerateArguments
from tensorrt_llm.llmapi.llm_args import TorchLlmArgs
from tensorrt_llm.llmapi.tokenizer import load_tokenizer
from tensorrt_llm.sampling_params import SamplingParams

__all__ = ["LLM", "RequestError", "RequestOutput"]


def _refuse_unplayed(**features):
    if asked := [name for name, value in features.items() if value]:
        raise NotImplementedError(f"the stand-in doesn't play {', '.join(asked)}")


class LLM:
    def __init__(self, model, **arguments):
        self._executor = None
        for name in arguments.keys() - TorchLlmArgs.model_fields.keys():
            raise ValueError(f"LLM got invalid argument: {name}")
        # Checking dtype asks the first GPU what it is.
        sm_version()
        self.args = args = TorchLlmArgs(model=model, **{"backend": "pytorch", **arguments})
        args.max_batch_size = args.max_batch_size or 2048
        _refuse_unplayed(both=args.lora_config and args.speculative_config, backend=args.backend != "pytorch")
        _refuse_unplayed(several_mpirun_ranks=mpi_size() > 1)
        os.environ.update(args.env_overrides or {})
        world_size = args.tensor_parallel_size * args.pipeline_parallel_size * args.context_parallel_size
        if world_size > device_count():
            raise RuntimeError(f"Only {device_count()} GPUs are available, but {world_size} are required.")
        if not (folder := Path(model)).is_dir():
            raise OSError(f"{model} is no folder, and the Hub can't be reached")
        quantization(folder)
        import_module("tensorrt_llm._torch.pyexecutor.py_executor")
        self.tokenizer = None if args.skip_tokenizer_init else load_tokenizer(Path(args.tokenizer or model))
        generation = folder / "generation_config.json"
        self._generation_config = json.loads(generation.read_bytes()) if generation.exists() else {}
        self._executor = GenerationExecutorProxy(args, self.tokenizer, world_size)
        atexit.register(self.shutdown)

    def generate_async(self, *positional, **named):
        asked = GenerateArguments(*positional, **named)
        if not self._check_health():
            raise RuntimeError("LLM is shutting down")
        params = self._prepare(asked.sampling_params)
        _refuse_unplayed(adapters=asked.prompt_adapter_request, n=params.best_of > 1)
        _refuse_unplayed(beams=params.use_beam_search, prompt_logprobs=params.prompt_logprobs)
        prompt, most = self._token_ids(asked.inputs, params), self.args.max_num_tokens
        if not self.args.enable_chunked_prefill and most and len(prompt) > most:
            # By 1.3 this is a RequestError.
            raise ValueError(f"The prompt length ({len(prompt)}) should not exceed max_num_tokens ({most})")
        return self._executor.generate_async(prompt, params, asked.streaming, asked.cache_salt, asked.lora_request)

    def generate(self, inputs, sampling_params=None, use_tqdm=True):
        if not isinstance(inputs, list) or isinstance(inputs[0], int):
            return self.generate_async(inputs, sampling_params).result()
        each = sampling_params if isinstance(sampling_params, list) else [sampling_params] * len(inputs)
        return [result.result() for result in list(map(self.generate_async, inputs, each))]

    def _prepare(self, params):
        if not isinstance(params := SamplingParams() if params is None else params, SamplingParams):
            raise TypeError(f"sampling_params must be SamplingParams or None, not {type(params)}")
        if params.end_id is None:
            if self.tokenizer is None:
                raise ValueError("without a tokenizer, a request needs an end_id")
            params._setup(self.tokenizer, self._generation_config)
        return params

    def _token_ids(self, inputs, params):
        match inputs:
            case {"prompt_token_ids": tokens} | (list() as tokens):
                return tokens
            case {"prompt": text} | (str() as text):
                if self.tokenizer is None:
                    raise ValueError("a prompt of text needs the tokenizer")
                return self.tokenizer.encode(text, params.add_special_tokens)[: params.truncate_prompt_tokens]
        raise TypeError(f"inputs must be text or a list of int, not {type(inputs)}")

    def _check_health(self):
        """It never asks the workers."""
        return self._executor is not None and not self._executor.is_shutdown()

    def shutdown(self):
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.shutdown()
