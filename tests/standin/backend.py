"""A double of the tensorrtllm backend. It checks what the real one checks, and generates with the CPU engine."""

import ctypes
import io
import itertools
import json
import os
import signal
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy
import tensorrt_llm
import triton_python_backend_utils as backend
from standin_cpu import tensors
from standin_cpu.engine import CpuGenerator
from standin_cpu.generation import Generation
from standin_cpu.steering import log_softmax
from tensorrt_llm import guides, lookahead, lora
from tokenizers import Tokenizer

FINAL = backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL
EARLY_STATISTICS = "return_kv_cache_reuse_stats"
SCALARS = {
    "end_id": "end_id",
    "min_length": "min_tokens",
    "min_tokens": "min_tokens",
    "temperature": "temperature",
    "runtime_top_k": "top_k",
    "runtime_top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "random_seed": "seed",
    "seed": "seed",
}


def switch(value, default):
    """Anything else, a placeholder or a misspelling, silently gives the default."""
    words = {"true": True, "True": True, "TRUE": True, "1": True, "false": False, "False": False, "FALSE": False}
    return {**words, "0": False}.get(value, default)


def read_engine(path):
    """Once, through a stream, as the real one does."""
    with path.open("rb") as file:
        header = json.loads(file.readline())
        assert header["tensorrt"] == version("tensorrt"), "The engine plan file is not compatible with this TensorRT"
        assert header["sm"] == tensorrt_llm.sm_version(), "The engine plan file is generated on an incompatible device"
        with tarfile.open(fileobj=file, mode="r|") as archive:
            return {member.name: io.BytesIO(archive.extractfile(member).read()) for member in archive}


def meet_the_other_ranks():
    """A barrier that sleeps. MPI's own would keep a core busy for each waiting rank."""
    request, done = ctypes.c_void_p(), ctypes.c_int()
    assert tensorrt_llm.mpi.MPI_Ibarrier(tensorrt_llm.WORLD, ctypes.byref(request)) == 0
    while tensorrt_llm.mpi.MPI_Test(ctypes.byref(request), ctypes.byref(done), None) == 0 and not done.value:
        time.sleep(0.05)


def end_triton_with_status_0():
    """The real backend calls exit(0). This one is a child of Triton, so it must ask, once Triton listens."""

    def catches_sigterm():
        caught = Path(f"/proc/{os.getppid()}/status").read_text().partition("SigCgt:")[2].split()[0]
        return int(caught, 16) >> (signal.SIGTERM - 1) & 1

    while not catches_sigterm():
        time.sleep(0.05)
    time.sleep(0.2)
    os.kill(os.getppid(), signal.SIGTERM)


@dataclass(eq=False)
class Run:
    """A request that has not had its last response."""

    request: object
    sender: object
    number: int
    is_stopped: bool = False
    error: str = ""
    logprobs: list = field(default_factory=list)
    statistics: dict = field(default_factory=dict)

    def is_on(self, name):
        return tensors.scalar(self.request, name, False)


class TritonPythonModel:
    def initialize(self, arguments):
        config, parameters = json.loads(arguments["model_config"]), tensors.parameters(arguments)
        assert "trtbake" not in os.environ.get("PYTHONPATH", ""), "foreign libraries shadow those of the base"
        assert parameters["gpt_model_type"] == "inflight_fused_batching", "Invalid gpt_model_type"
        folder = Path(parameters["gpt_model_path"])
        assert folder.is_dir(), "Both encoder and decoder model paths are empty"
        engine = json.loads((folder / "config.json").read_text())
        self.build, model = engine["build_config"], engine["pretrained_config"]
        assert tensorrt_llm.mpi_size() == model["mapping"]["world_size"], "the MPI size differs from the engine's"
        paged = self.build["plugin_config"]["use_paged_context_fmha"]
        self.chunked = switch(parameters["enable_chunked_context"], False)
        assert paged or not self.chunked, "Chunked context needs paged context FMHA"
        self.reuses, self.blocks = switch(parameters["enable_kv_cache_reuse"], True), set()
        assert paged or not self.reuses, "KV reuse needs paged context FMHA"
        self.normalizes, self.vocabulary = switch(parameters["normalize_log_probs"], True), model["vocab_size"]
        self.guided = parameters.get("guided_decoding_backend") == "xgrammar"
        if self.guided:
            assert "encoded_vocab" in json.loads(Path(parameters["xgrammar_tokenizer_info_path"]).read_text())
            self.tokenizer = Tokenizer.from_file(f"{parameters['tokenizer_dir']}/tokenizer.json")
        self.excludes_input = switch(parameters["exclude_input_in_output"], False)
        self.decoupled = backend.using_decoupled_model_transaction_policy(config)
        files = read_engine(folder / f"rank{tensorrt_llm.mpi_rank()}.engine")
        self.ngram, tasks = lookahead.ngram_size(self.build, parameters), {}
        self.takes_adapters = bool(self.build["plugin_config"]["lora_plugin"])
        if self.takes_adapters:
            cache = lora.PeftCache(engine, parameters, tensorrt_llm.gpu_bytes())
            tasks = cache.prefetch(parameters.get("lora_prefetch_dir", "${lora_prefetch_dir}"))
        meet_the_other_ranks()
        if tensorrt_llm.mpi_rank():
            # Like the real one, it stays in here until rank 0 stops, and so never serves.
            meet_the_other_ranks()
            threading.Thread(target=end_triton_with_status_0, daemon=True).start()
            return
        self.engines, concurrency = {}, min(self.build["max_batch_size"], 16)
        for task in (*tasks, None):
            own = {name: io.BytesIO(file.getvalue()) for name, file in files.items()}
            own |= {} if task is None else {"model.bin": cache.applied(own["model.bin"].getvalue(), *tasks[task])}
            self.engines[task] = CpuGenerator("engine", concurrency=concurrency, files=own)
        self.pool = ThreadPoolExecutor(self.build["max_batch_size"])
        self.runs, self.numbers = set(), itertools.count(1)

    def finalize(self):
        if tensorrt_llm.mpi_rank() == 0:
            self.pool.shutdown()
            meet_the_other_ranks()

    def execute(self, requests):
        """It never waits for a generation, as the real one doesn't, or a stop could not reach one."""
        for request in requests:
            run = Run(request, request.get_response_sender(), next(self.numbers))
            if run.is_on("stop"):
                self.stop(run)
            else:
                self.runs.add(run)
                self.pool.submit(self.serve, run)

    def stop(self, asking):
        if not (wanted := asking.request.request_id()):
            return asking.sender.send(tensors.failure("Trying to stop a request but request ID is not provided"), FINAL)
        for run in list(self.runs):
            run.is_stopped |= run.request.request_id() == wanted
        return asking.sender.send(tensors.response(), FINAL)

    def fail_all(self, reason):
        """What the executor does with any exception in a forward pass."""
        for run in list(self.runs):
            run.error = (
                f"Executor failed process requestId {run.number} due to the following error: "
                f"Encountered an error in forwardAsync function: {reason}"
            )

    def serve(self, run):
        try:
            last = self.last_response(run)
        except Exception as error:
            last = tensors.failure(str(error))
        self.runs.discard(run)
        run.sender.send(tensors.failure(run.error) if run.error else last, FINAL)

    def response(self, run, tokens):
        # Streamed or not, a response has those of the whole answer so far.
        scores = {"output_log_probs": numpy.array([[run.logprobs]], numpy.float32)} if run.logprobs else {}
        ids = {"output_ids": numpy.array([[tokens]], numpy.int32), "sequence_length": [[len(tokens)]]}
        return tensors.response_for_sender(run.request, **ids, **scores, **run.statistics)

    def last_response(self, run):
        streaming = run.is_on("streaming")
        assert self.decoupled or not streaming, "Streaming is only supported if model is deployed using decoupled mode."
        asked, task = self.generation(run.request), self.task(run.request)
        asked, sent, step = lookahead.honoured(asked) if self.ngram else asked, list(asked.prompt), []

        def is_wanted():
            return not (run.is_stopped or run.error or run.sender.is_cancelled())

        def on_token(token):
            step.append(token)
            if streaming and not lookahead.was_guessed(sent, step, self.ngram):
                run.sender.send(self.response(run, step))
                sent.extend(step)
                step.clear()
            return is_wanted()

        def score(token, logits, changed):
            """After the bias, the temperature and the penalties. Normalized, it is among the top k alone."""
            scaled = changed / (asked.temperature or 1)
            top_k = (1 if asked.is_greedy else asked.top_k) if self.normalizes else 0
            rivals = numpy.sort(scaled)[::-1][: top_k or None]
            run.logprobs.append(scaled[token] - rivals[0] + log_softmax(rivals)[0])

        statistics = self.use_cache(asked.prompt, task)
        run.statistics = statistics if run.is_on("return_perf_metrics") or run.is_on(EARLY_STATISTICS) else {}
        if asked.bias is not None and len(asked.bias) != self.vocabulary:
            self.fail_all("The embedding bias shape is not as expected.")
        if not is_wanted():
            tokens = []
        elif (guide := tensors.scalar(run.request, "guided_decoding_guide")) and not self.ngram:
            tokens = list(itertools.takewhile(on_token, self.follow(run, guide.decode(), asked.max_tokens)))
        else:
            scores = run.is_on("return_log_probs") and not self.ngram
            tokens = self.engines[task].generate(asked, on_token, score if scores else None)
        if streaming:
            return self.response(run, step)
        excludes_input = tensors.scalar(run.request, "exclude_input_in_output", self.excludes_input)
        return self.response(run, tokens if excludes_input else [*asked.prompt, *tokens])

    def task(self, request):
        """An engine that was built without the plugin answers as the base, whatever the id."""
        task = tensors.scalar(request, "lora_task_id") if self.takes_adapters else None
        assert task in self.engines, f"LoRA task {task} not found in cache. Please send LoRA weights with request"
        return task

    def use_cache(self, prompt, task):
        """Whole blocks of the same task's earlier prompts are found again. The last token is never looked up."""
        size = self.build["plugin_config"]["tokens_per_block"]
        blocks = {hash((task, *prompt[:end])) for end in range(size, len(prompt), size)} if self.reuses else set()
        reused, new = len(blocks & self.blocks), -(-len(prompt) // size) - len(blocks & self.blocks)
        self.blocks |= blocks
        counts = {"reused": reused, "alloc_new": new, "alloc_total": new}
        return {f"kv_cache_{kind}_blocks": [[count]] for kind, count in counts.items()}

    def follow(self, run, guide, most):
        kind = tensors.scalar(run.request, "guided_decoding_guide_type").decode()
        try:
            guides.compile_guide(kind, guide)
        except RuntimeError as error:
            self.fail_all(error)
            return
        for token in self.tokenizer.encode(guides.shortest_text(kind, guide), add_special_tokens=False).ids[:most]:
            # The guide left no other token.
            run.logprobs += [0] * run.is_on("return_log_probs")
            yield token

    def generation(self, request):
        wanted = set(request.requested_output_names())
        assert {"output_ids", "sequence_length"} <= wanted, "output_ids and sequence_length must both be requested"
        assert self.guided or tensors.array(request, "guided_decoding_guide_type") is None, "guided decoding is off"
        prompt, length = tensors.array(request, "input_ids")[0].tolist(), self.build["max_seq_len"]
        longest = length - 1 if self.chunked else min(length - 1, self.build["max_num_tokens"])
        assert len(prompt) <= longest, f"Prompt length ({len(prompt)}) exceeds maximum input length ({longest})."
        given = {
            known: value for name, known in SCALARS.items() if (value := tensors.scalar(request, name)) is not None
        }
        # As in TensorRT-LLM's SamplingConfig. The CPU engine would take a top_p of 0, which is only the default there.
        assert 0 < given.get("top_p", 1) <= 1 and given.get("repetition_penalty", 1) > 0, "Assertion failed"
        assert all(given.get(name, 0) >= 0 for name in ("top_k", "temperature", "min_tokens")), "Assertion failed"
        # The kernel takes these off after the temperature, and the CPU engine before it. Both count the prompt.
        for name in given.keys() & {"presence_penalty", "frequency_penalty"}:
            given[name] *= given.get("temperature") or 1
        bias, room = tensors.array(request, "embedding_bias"), length - len(prompt) - self.build["max_draft_len"]
        return Generation(
            prompt=prompt,
            max_tokens=min(tensors.scalar(request, "request_output_len"), room),
            stop_words=tensors.unpack_words(tensors.array(request, "stop_words_list")),
            bad_words=tensors.unpack_words(tensors.array(request, "bad_words_list")),
            bias=bias[0] if bias is not None and bias.size else None,
            **{"seed": 0, **given},
        )
