"""What every image must do, whether its engine is the CPU's, the stand-in's or a real TensorRT one."""

import json
import queue

import numpy
import requests
import tritonclient.grpc as triton

from lab.services import wait_for
from lab.tools import CHECKOUT

RECORDED = json.loads((CHECKOUT / "tests/data/transformers.json").read_text())


def tutorial_request(prompt):
    return {"text_input": prompt, "max_tokens": RECORDED["new_tokens"], "bad_words": "", "stop_words": ""}


def generate(served, prompt, model="ensemble", **more):
    reply = requests.post(f"{served.url(8000)}/v2/models/{model}/generate", json=tutorial_request(prompt) | more)
    assert reply.ok, reply.text
    return reply.json()["text_output"]


def generate_stream(served, prompt):
    url = f"{served.url(8000)}/v2/models/ensemble/generate_stream"
    reply = requests.post(url, json={**tutorial_request(prompt), "stream": True})
    lines = reply.content.decode().splitlines()
    return [json.loads(line.removeprefix("data:"))["text_output"] for line in lines if line]


def generate_over_grpc(served, prompt):
    values = {
        "text_input": ("BYTES", numpy.array([[prompt]], object)),
        "max_tokens": ("INT32", numpy.array([[RECORDED["new_tokens"]]], numpy.int32)),
    }
    inputs = [triton.InferInput(name, [1, 1], kind).set_data_from_numpy(data) for name, (kind, data) in values.items()]
    results = queue.Queue()
    with triton.InferenceServerClient(served.address(8001)) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        client.async_stream_infer("ensemble", inputs)
        result = results.get(timeout=120)
    assert not isinstance(result, Exception), result
    return result.as_numpy("text_output").item().decode()


def _post_from_inside(served, url, body):
    """For a container with no network, which can only be asked from within. It waits until the server answers."""
    code = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())"

    def answer():
        status, output = served.container.exec_run(["python3", "-c", code, url, json.dumps(body)])
        return status == 0 and json.loads(output)

    return wait_for(answer, served.logs, 300)


def generate_from_inside(served, prompt, **more):
    url = "http://127.0.0.1:8000/v2/models/ensemble/generate"
    return _post_from_inside(served, url, tutorial_request(prompt) | more)["text_output"]


def chat_from_inside(served, model, question):
    body = {"model": model, "messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 24}
    reply = _post_from_inside(served, "http://127.0.0.1:9000/v1/chat/completions", body)
    return reply["choices"][0]["message"]["content"]
