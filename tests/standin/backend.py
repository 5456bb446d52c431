"""A double of the tensorrtllm backend. It checks what the real one checks, and generates with the CPU engine."""

import ctypes
import io
import json
import os
import signal
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy
import tensorrt_llm
import triton_python_backend_utils as backend
from standin_cpu import tensors
from standin_cpu.engine import CpuGenerator, Generation
from tokenizers import Tokenizer

FINAL = backend.TRITONSERVER_RESPONSE_COMPLETE_FINAL
SCALARS = {
    "end_id": "end_id",
    "min_length": "min_tokens",
    "min_tokens": "min_tokens",
    "temperature": "temperature",
    "runtime_top_k": "top_k",
    "runtime_top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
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


def smallest_instance(schema, root):
    """What a guide yields here. It shows that the schema arrived whole, and nothing about xgrammar."""
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        return smallest_instance(root[section][name], root)
    if "anyOf" in schema or "enum" in schema:
        return schema["enum"][0] if "enum" in schema else smallest_instance(schema["anyOf"][0], root)
    if schema["type"] == "object":
        return {name: smallest_instance(schema["properties"][name], root) for name in schema.get("required", [])}
    if schema["type"] == "array":
        return [smallest_instance(schema["items"], root)] * schema.get("minItems", 0)
    return {"string": "", "integer": 0, "number": 0, "boolean": False, "null": None}[schema["type"]]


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
        assert paged or not switch(parameters["enable_kv_cache_reuse"], True), "KV reuse needs paged context FMHA"
        self.guided = parameters.get("guided_decoding_backend") == "xgrammar"
        if self.guided:
            assert "encoded_vocab" in json.loads(Path(parameters["xgrammar_tokenizer_info_path"]).read_text())
            self.tokenizer = Tokenizer.from_file(f"{parameters['tokenizer_dir']}/tokenizer.json")
        self.excludes_input = switch(parameters["exclude_input_in_output"], False)
        self.decoupled = backend.using_decoupled_model_transaction_policy(config)
        files = read_engine(folder / f"rank{tensorrt_llm.mpi_rank()}.engine")
        meet_the_other_ranks()
        if tensorrt_llm.mpi_rank():
            # Like the real one, it stays in here until rank 0 stops, and so never serves.
            meet_the_other_ranks()
            threading.Thread(target=end_triton_with_status_0, daemon=True).start()
            return
        self.engine = CpuGenerator("engine", concurrency=min(self.build["max_batch_size"], 16), files=files)
        self.pool = ThreadPoolExecutor(self.build["max_batch_size"])

    def finalize(self):
        if tensorrt_llm.mpi_rank() == 0:
            self.pool.shutdown()
            meet_the_other_ranks()

    def execute(self, requests):
        if not self.decoupled:
            return list(self.pool.map(self.last_response, requests))
        for request in requests:
            self.pool.submit(self.serve, request, request.get_response_sender())
        return None

    def serve(self, request, sender):
        def on_token(token):
            if tensors.scalar(request, "streaming", False):
                sender.send(self.response([token]))
            return not sender.is_cancelled()

        sender.send(self.last_response(request, on_token), FINAL)

    def response(self, tokens):
        return tensors.response(output_ids=numpy.array([[tokens]], numpy.int32), sequence_length=[[len(tokens)]])

    def last_response(self, request, on_token=lambda token: True):
        streaming = tensors.scalar(request, "streaming", False)
        try:
            assert self.decoupled or not streaming, (
                "Streaming is only supported if model is deployed using decoupled mode."
            )
            asked = self.generation(request)
            if guide := tensors.scalar(request, "guided_decoding_guide"):
                tokens = [token for token in self.follow(request, guide)[: asked.max_tokens] if on_token(token)]
            else:
                tokens = self.engine.generate(asked, on_token)
        except Exception as error:
            return tensors.failure(str(error))
        if streaming:
            return self.response([])
        excludes_input = tensors.scalar(request, "exclude_input_in_output", self.excludes_input)
        return self.response(tokens if excludes_input else [*asked.prompt, *tokens])

    def follow(self, request, guide):
        assert tensors.scalar(request, "guided_decoding_guide_type") == b"json_schema", "the double has no such guide"
        text = json.dumps(smallest_instance(json.loads(guide), json.loads(guide)))
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def generation(self, request):
        wanted = set(request.requested_output_names())
        assert {"output_ids", "sequence_length"} <= wanted, "output_ids and sequence_length must both be requested"
        assert self.guided or tensors.array(request, "guided_decoding_guide_type") is None, "guided decoding is off"
        prompt, length = tensors.array(request, "input_ids")[0].tolist(), self.build["max_seq_len"]
        longest = length - 1 if self.chunked else min(length - 1, self.build["max_num_tokens"])
        assert len(prompt) <= longest, f"Prompt length ({len(prompt)}) exceeds maximum input length ({longest})."
        given = {
            field: value for name, field in SCALARS.items() if (value := tensors.scalar(request, name)) is not None
        }
        # As in TensorRT-LLM's SamplingConfig. The CPU engine would take a top_p of 0, which is only the default there.
        assert 0 < given.get("top_p", 1) <= 1 and given.get("repetition_penalty", 1) > 0, "Assertion failed"
        assert all(given.get(name, 0) >= 0 for name in ("top_k", "temperature", "min_tokens")), "Assertion failed"
        return Generation(
            prompt=prompt,
            max_tokens=min(tensors.scalar(request, "request_output_len"), length - len(prompt)),
            stop_words=tensors.unpack_words(tensors.array(request, "stop_words_list")),
            bad_words=tensors.unpack_words(tensors.array(request, "bad_words_list")),
            **{"seed": 0, **given},
        )
