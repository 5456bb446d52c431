"""The parent's end: it spawns the workers, sends them requests, and hands out their responses."""

import itertools
import os
import socket
import sys
import tempfile
import threading
from concurrent.futures import wait
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Queue

from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor
from tensorrt_llm.executor.request import GenerationRequest
from tensorrt_llm.executor.result import RequestError, RequestOutput
from tensorrt_llm.executor.worker import worker_main


class GenerationExecutorProxy:
    def __init__(self, args, tokenizer, world_size):
        self.doing_shutdown, self._tokenizer, self._numbers = False, tokenizer, itertools.count(2)
        self._results, self._error_queue, self._sending = {}, Queue(), threading.Lock()
        if "OMPI_COMM_WORLD_SIZE" not in os.environ:
            # So it goes in NVIDIA's image. Debian's Open MPI would start a daemon and spawn through that.
            raise MPI.Exception(MPI.ERR_SPAWN)
        # The workers get mpirun's environment, not this process's. Its sys.path only goes after their own.
        self._pool = MPIPoolExecutor(max_workers=world_size, path=sys.path)
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := f"{folder}/proxy")
            listener.listen()
            self._futures = [self._pool.submit(worker_main, address, args, tokenizer) for _ in range(world_size)]
            self._channel = self._accept(listener)
        # mpi4py settles for fewer workers where mpirun has too few slots.
        assert self._pool.num_workers == world_size, f"only {self._pool.num_workers} of {world_size} workers started"
        if error := self._channel.recv():
            self._pool.shutdown()
            raise RuntimeError("Executor worker returned error") from error
        for future in self._futures:
            future.add_done_callback(lambda done: done.exception() and self._error_queue.put(done.exception()))
        self._dispatcher = threading.Thread(target=self._dispatch, daemon=True)
        self._dispatcher.start()
        # mpi4py joins its threads at exit, before atexit's functions run.
        threading._register_atexit(self.pre_shutdown)

    def _accept(self, listener):
        listener.settimeout(0.1)
        while not (ended := [future for future in self._futures if future.done()]):
            with suppress(TimeoutError):
                return Connection(listener.accept()[0].detach())
        raise RuntimeError("Executor worker died during initialization") from ended[0].exception()

    def _send(self, message):
        with self._sending, suppress(OSError):
            self._channel.send(message)

    def _dispatch(self):
        """When it ends, nobody wakes those who still wait for a response."""
        with suppress(EOFError, OSError):
            while response := self._channel.recv():
                is_last = response.reason or response.error is not None
                (self._results.pop if is_last else self._results.get)(response.client_id)._deliver(response)

    def _handle_background_error(self, error=None):
        """Only a new request or a response calls this. Until one comes, a worker's failure goes unnoticed."""
        if error is not None:
            if isinstance(error, str | RequestError):
                raise RequestError(str(error))
            self.shutdown()
            raise error
        if not self._error_queue.empty():
            error = self._error_queue.get()
            self.shutdown()
            raise error

    def generate_async(self, prompt, params, streaming, cache_salt, lora_request):
        assert isinstance(prompt[0], int)
        self._handle_background_error()
        request = GenerationRequest(next(self._numbers), prompt, params, streaming, cache_salt, lora_request)
        result = self._results[request.id] = RequestOutput(request, self, self._tokenizer)
        self._send(request)
        return result

    def abort_request(self, number):
        self._send(number)

    def is_shutdown(self):
        return self.doing_shutdown

    def pre_shutdown(self):
        if not self.doing_shutdown:
            self.doing_shutdown = True
            for result in list(self._results.values()):
                result.abort()
            self._send(None)

    def shutdown(self):
        if pool := self._pool:
            self._pool = None
            self.pre_shutdown()
            wait(self._futures)
            self._dispatcher.join()
            pool.shutdown()
            self._handle_background_error()
