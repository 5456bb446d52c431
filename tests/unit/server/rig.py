"""The real gateway in a thread, in front of a grpcio server that plays Triton from a script."""

import asyncio
import os
import re
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import grpc
import openai
from aiohttp import web
from tritonclient import grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

from lab.manifests import MANIFEST
from trtbake import assets
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.application import application
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.forwarding import Forwarder
from trtbake_server.gateway.jobs import RequestPreparer
from trtbake_server.gateway.token_metrics import TokenMetrics
from trtbake_server.gateway.vocabulary import Vocabulary
from trtbake_server.settings import Settings
from trtbake_server.shared_state import Phase, SharedState

CPU_TEMPLATE = (assets.SERVER_PACKAGE / "cpu/templates/tensorrt_llm/config.pbtxt").read_text()
GUIDE_INPUTS = {"guided_decoding_guide_type": "BYTES", "guided_decoding_guide": "BYTES"}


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
    """A step of `script` is a list of tokens, an error's text, an Event to wait for, or None to break off."""

    def __init__(self, inputs):
        self.inputs, self.script, self.requests, self.steps, self.cancelled = inputs, [], [], 0, threading.Event()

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
        context.add_callback(lambda: finished.is_set() or self.cancelled.set())
        for step in self.script:
            self.steps += 1
            if step is None:
                return
            if isinstance(step, threading.Event):
                while context.is_active() and not step.wait(0.01):
                    pass
            else:
                yield (
                    response(step)
                    if isinstance(step, list)
                    else service_pb2.ModelStreamInferResponse(error_message=step)
                )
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
def gateway(folder, *, inputs=None, settings=None, **manifest_changes):
    (shared := folder / "metrics").mkdir(exist_ok=True)
    scripted = ScriptedTriton(inputs or inputs_of(CPU_TEMPLATE) | GUIDE_INPUTS)
    settings, manifest = Settings(**(settings or {})), replace(MANIFEST, **manifest_changes)
    state, vocabulary, loop = (SharedState.create(folder / "state", 2), Vocabulary(folder), asyncio.new_event_loop())
    state.enter(Phase.SERVING)

    async def start(port):
        engine, admission = (TritonModel("127.0.0.1", port, {}), Admission(state, 0, 4 + settings.max_queue))
        await engine.wait_until_loaded(vocabulary.size, {})
        jobs, forwarder = (
            RequestPreparer(manifest, vocabulary, engine, 1024),
            Forwarder("127.0.0.1", port, {}, admission),
        )
        app = application(settings, jobs, admission, forwarder, TokenMetrics(shared))
        await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    with serving(scripted) as port, mock.patch.dict(os.environ, PROMETHEUS_MULTIPROC_DIR=str(shared)):
        runner = loop.run_until_complete(start(port))
        (thread := threading.Thread(target=loop.run_forever)).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"

        def will_say(text):
            scripted.script = [[token] for token in vocabulary.encode(text)]

        try:
            with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=30) as client:
                parts = {"triton": scripted, "state": state, "vocabulary": vocabulary, "will_say": will_say}
                yield SimpleNamespace(url=url, client=client, **parts)
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
