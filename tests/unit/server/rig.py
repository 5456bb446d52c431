"""The real gateway in a thread, in front of a grpcio server that plays Triton from a script."""

import asyncio
import os
import re
import socket
import struct
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from types import SimpleNamespace
from unittest import mock

import grpc
import openai
from tritonclient import grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

from lab.manifests import MANIFEST
from trtbake import assets
from trtbake_server.gateway.application import Gateway
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.preparing import RequestPreparer
from trtbake_server.gateway.vocabulary import Vocabulary
from trtbake_server.settings import Settings
from trtbake_server.shared_state import Phase, SharedState

CPU_TEMPLATE = (assets.SERVER_PACKAGE / "cpu/templates/tensorrt_llm/config.pbtxt").read_text()


def inputs_of(template):
    pairs = re.findall(r'name: "(\w+)"\s+data_type: TYPE_(\w+)', template.partition("\noutput ")[0])
    return {name: kind.replace("STRING", "BYTES") for name, kind in pairs}


def response(tokens, final=False):
    reply = service_pb2.ModelStreamInferResponse()
    for name, values in {"sequence_length": [len(tokens)], "output_ids": [*tokens, -1]}.items():
        reply.infer_response.outputs.add(name=name, datatype="INT32", shape=[1, len(values)])
        reply.infer_response.raw_output_contents.append(struct.pack(f"<{len(values)}i", *values))
    reply.infer_response.parameters["triton_final_response"].bool_param = final
    return reply


class ScriptedTriton(service_pb2_grpc.GRPCInferenceServiceServicer):
    """A step of `script` is tokens or a response, an error's text, an Event to wait for, or None to break off."""

    def __init__(self, inputs, version="2.59.1"):
        self.inputs, self.script, self.requests, self.steps, self.cancelled = inputs, [], [], 0, threading.Event()
        self.version, self.last_inference = version, 0
        # For each running request that has an id, whether a stop request has named it.
        self.stops = {}
        # Clear it to play a Triton whose process is paused.
        self.awake = threading.Event()
        self.awake.set()

    def ServerLive(self, request, context):
        return service_pb2.ServerLiveResponse(live=self.awake.wait(30))

    def ModelReady(self, request, context):
        return service_pb2.ModelReadyResponse(ready=self.awake.wait(30))

    def ServerMetadata(self, request, context):
        return service_pb2.ServerMetadataResponse(version=self.version)

    def ModelStatistics(self, request, context):
        return service_pb2.ModelStatisticsResponse(model_stats=[{"last_inference": self.last_inference}])

    def ServerReady(self, request, context):
        return service_pb2.ServerReadyResponse(ready=True)

    def ModelMetadata(self, request, context):
        return service_pb2.ModelMetadataResponse(inputs=[{"name": n, "datatype": t} for n, t in self.inputs.items()])

    def ModelStreamInfer(self, requests, context):
        request, finished = next(requests), threading.Event()
        tensors = service_pb2.ModelInferResponse(raw_output_contents=request.raw_input_contents)
        for tensor in request.inputs:
            tensors.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        self.requests.append({t.name: triton.InferResult(tensors).as_numpy(t.name)[0].tolist() for t in request.inputs})
        if any(tensor.name == "stop" for tensor in request.inputs):
            self.stops.get(request.id, threading.Event()).set()
            yield service_pb2.ModelStreamInferResponse()
            return
        stopped = self.stops[request.id] = threading.Event()
        context.add_callback(lambda: finished.is_set() or self.cancelled.set())
        for step in takewhile(lambda _: not stopped.is_set(), self.script):
            self.steps += 1
            if step is None:
                return
            if isinstance(step, threading.Event):
                while context.is_active() and not (stopped.is_set() or step.wait(0.01)):
                    pass
            elif isinstance(step, str):
                yield service_pb2.ModelStreamInferResponse(error_message=step)
            else:
                yield response(step) if isinstance(step, list) else step
        if context.is_active():
            finished.set()
        yield response([], final=True)


@contextmanager
def serving(scripted, options=()):
    server = grpc.server(ThreadPoolExecutor(32), options=options)
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(scripted, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0).wait()


@contextmanager
def web_server(text):
    """Answers every request with `text`, and keeps the bodies by their path."""
    posted = defaultdict(list)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_POST(self):
            posted[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield SimpleNamespace(port=server.server_port, posted=posted)
        finally:
            server.shutdown()


@contextmanager
def gateway(folder, *, inputs=None, settings=None, version="2.59.1", **manifest_changes):
    (shared := folder / "metrics").mkdir(exist_ok=True)
    scripted = ScriptedTriton(inputs or inputs_of(CPU_TEMPLATE), version)
    manifest = replace(MANIFEST, **manifest_changes)
    state, vocabulary, loop = SharedState.create(folder / "state", 2), Vocabulary(folder), asyncio.new_event_loop()
    state.enter(Phase.SERVING)
    listener, running = socket.create_server(("127.0.0.1", 0)), AsyncExitStack()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def start(port):
        # Triton's other ports must lead to no other server of this machine.
        own = Settings(**{"http_port": port, "metrics_port": port, **(settings or {})})
        engine = TritonModel("127.0.0.1", port, "token")
        await engine.wait_until_loaded(vocabulary.size, {})
        preparer = RequestPreparer(manifest, vocabulary, engine, own)
        await running.enter_async_context(Gateway(own, preparer, state, 0, "token").listening(listener))
        return engine

    def will_say(text):
        scripted.script = [[token] for token in vocabulary.encode(text)]

    with serving(scripted) as port, mock.patch.dict(os.environ, PROMETHEUS_MULTIPROC_DIR=str(shared)):
        engine = loop.run_until_complete(start(port))
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=30) as client:
                parts = {"triton": scripted, "state": state, "vocabulary": vocabulary, "will_say": will_say}
                yield SimpleNamespace(url=url, client=client, engine=engine, **parts)
        finally:
            asyncio.run_coroutine_threadsafe(running.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
