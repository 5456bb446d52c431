"""A spawned worker. Every rank loads the config and the kernels, and rank 0 generates."""

import os
import signal
import threading
import time
import traceback
from multiprocessing.connection import Client

from mpi4py import MPI
from tensorrt_llm._torch import kernels
from tensorrt_llm._torch.model_config import ModelConfig
from tensorrt_llm.executor.result import Response

WORLD = MPI.COMM_WORLD


def _meet():
    """A barrier that sleeps. MPI's own would keep a core busy for each waiting rank."""
    barrier = WORLD.Ibarrier()
    while not barrier.Test():
        time.sleep(0.02)


def _tell_all(message=None):
    _meet()
    return WORLD.bcast(message)


class Worker:
    def __init__(self, address):
        self.channel = Client(address) if WORLD.rank == 0 else None
        self._sending, self._compiling, self._crashed = threading.Lock(), threading.Lock(), threading.Event()
        self._known = set()

    def load(self, args, tokenizer):
        from tensorrt_llm._torch.pyexecutor.py_executor import PyExecutor
        from tensorrt_llm._torch.weights import weight_files

        self.config = ModelConfig(args)
        assert tokenizer or not args.guided_decoding_backend, "guided decoding needs the tokenizer"
        weight_files(self.config.folder)
        self._strike(self.config.faults.get("load"))
        self.kernels = kernels.Kernels(self.config.faults.get("kernels"))
        self.kernels.need("norm")
        self.kernels.need("silu_and_mul")
        self.kernels.load_triton_kernel()
        if args.enable_autotuner:
            kernels.autotune()
        if WORLD.rank == 0:
            hooks = {"send": self.send, "need_kernel": self._need_kernel, "crash": self._crashed.set}
            self.engine = PyExecutor(args, self.config, tokenizer, **hooks)

    def _strike(self, fault):
        if not fault:
            return
        print(f"stand-in fault: {fault}", flush=True)
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "hang":
            time.sleep(60)
        raise RuntimeError(fault)

    def send(self, message):
        with self._sending:
            self.channel.send(message)

    def _need_kernel(self, name):
        with self._compiling:
            if name not in self._known:
                self.kernels.need(name)
                self._known.add(_tell_all(name))

    def follow(self):
        while name := _tell_all():
            self.kernels.need(name)

    def lead(self):
        try:
            while (message := self._next_message()) is not None:
                if isinstance(message, int):
                    self.engine.cancel_request(message)
                else:
                    self._submit(message)
        finally:
            self.engine.shutdown()
            self.send(None)
            _tell_all(None)

    def _next_message(self):
        while not self._crashed.is_set():
            if self.channel.poll(0.05):
                return self.channel.recv()
        raise RuntimeError("stand-in fault: the worker failed")

    def _submit(self, request):
        try:
            request.admit(self.config.max_seq_len)
            self.engine.enqueue_request(request)
        except Exception as error:
            self.send(Response(request.id, error=str(error)))


def worker_main(address, args, tokenizer):
    # Too late for what was read on import, such as FlashInfer's folders.
    os.environ.update(args.env_overrides or {})
    worker, failure = Worker(address), None
    print(f"stand-in: worker {WORLD.rank} of {WORLD.size}", flush=True)
    try:
        worker.load(args, tokenizer)
    except Exception as error:
        print(f"[TRT-LLM] [E] Failed to initialize executor on rank {WORLD.rank}: {error}", flush=True)
        traceback.print_exc()
        failure = error
    _meet()
    failure = next(filter(None, WORLD.allgather(failure)), None)
    if WORLD.rank == 0:
        worker.send(failure)
    if not failure:
        worker.follow() if WORLD.rank else worker.lead()
