"""The `tensorrt_llm` model of each toolchain, asked with tensors and through the gateway."""

import json
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Literal

import grpc
import pydantic
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from integration.server.probing import client_of
from lab.containers import started
from lab.project import DIRECTLY
from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT
from trtbake_server.gateway.generation import Generation
from trtbake_server.gateway.tensors import MODEL, Tensors

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

RECORDED = json.loads((CHECKOUT / "tests/data/logprobs.json").read_text())
STREAMED = {"streaming": True, "end_id": -1}


@contextmanager
def engine_of(daemon, image, **options):
    with started(daemon, image, **options) as served, grpc.insecure_channel(served.address(8001)) as channel:
        triton = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        config = json.loads(served.container.exec_run(["cat", "/opt/trtbake/engine/config.json"]).output)
        tensors = Tensors(triton.ModelMetadata(service_pb2.ModelMetadataRequest(name=MODEL)), 49152, config)

        def begin(asked, request_id=""):
            (request := tensors.request(asked)).id = request_id
            replies = triton.ModelStreamInfer(iter([request]), timeout=240)
            return SimpleNamespace(replies=replies, reader=tensors.reader(asked))

        def finish(call):
            for reply in call.replies:
                call.reader.add(reply)
            assert call.reader.final
            return call.reader

        def stop(request_id):
            assert not finish(begin(Generation([0], 0, settings={"stop": True}), request_id)).failure

        def step(asked):
            reader = finish(begin(asked))
            assert not reader.failure
            return reader.take()

        with client_of(served) as client:
            model = client.models.list().data[0].id
            yield SimpleNamespace(client=client, model=model, begin=begin, finish=finish, stop=stop, step=step)


@pytest.fixture(scope="module")
def cpu(current_docker, cpu_image):
    with engine_of(current_docker, cpu_image) as engine:
        yield engine


@pytest.fixture(scope="module")
def gpu(current_docker, standin_image):
    with engine_of(current_docker, standin_image, gpus=True) as engine:
        yield engine


@pytest.fixture(scope="module")
def pytorch(current_docker, pytorch_image):
    with engine_of(current_docker, pytorch_image(), gpus=True) as engine:
        yield engine


@pytest.fixture(params=["cpu", "gpu", "pytorch"])
def engine(request):
    return request.getfixturevalue(request.param)


def like_transformers(values):
    return pytest.approx(values, abs=1e-3)


@pytest.mark.parametrize("stream", [False, True])
def test_the_log_probabilities_of_a_chat_answer_are_those_of_transformers(engine, request, stream):
    recorded, alternatives = RECORDED["chat"], 3 if request.node.callspec.params["engine"] == "cpu" else 0
    asked = {"messages": recorded["messages"], "max_tokens": 6, "temperature": 0, "stream": stream}
    reply = engine.client.chat.completions.create(model=engine.model, logprobs=True, top_logprobs=alternatives, **asked)
    choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    tokens = [token for choice in choices if choice.logprobs for token in choice.logprobs.content]
    assert [token.logprob for token in tokens] == like_transformers(recorded["logprobs"][-6:])
    others = [other.logprob for token in tokens for other in token.top_logprobs]
    assert others == like_transformers([value for row in recorded["top_logprobs"][-6:] for value in row[:alternatives]])


def test_lm_evaluation_harness_gets_the_log_probabilities_of_transformers(cpu):
    recorded = RECORDED["text"]
    prompts = [recorded["prompt"], recorded["prompt"][:5], recorded["prompt"][:1]]
    asked = {"prompt": prompts, "temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
    for prompt, choice in zip(prompts, cpu.client.completions.create(model=cpu.model, **asked).choices, strict=True):
        first, *own, last = choice.logprobs.token_logprobs
        best = [row[0] for row in recorded["top_logprobs"][: len(prompt)]]
        assert (first, own) == (None, like_transformers(recorded["logprobs"][: len(prompt) - 1]))
        assert [max(row.values()) for row in choice.logprobs.top_logprobs[1:]] == like_transformers(best)
        assert last == like_transformers(best[-1])


def test_a_bias_and_bad_words_change_the_answer(engine):
    def text(**more):
        asked = {"model": engine.model, "prompt": "The capital of France is", "max_tokens": 2, "temperature": 0}
        return engine.client.completions.create(**asked, **more).choices[0].text

    assert "Paris" in text()
    assert text(logit_bias={"19556": 100}) == "HelloHello"
    assert "Paris" not in text(extra_body={"bad_words": ["Paris"]})


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=30)
    size: Literal["small", "large"]
    founded: int = pydantic.Field(ge=1000, le=2000)


def test_guides_are_followed(engine):
    asked = {"model": engine.model, "messages": [{"role": "user", "content": "Name a city."}], "seed": 1}
    assert isinstance(
        engine.client.chat.completions.parse(**asked, response_format=City).choices[0].message.parsed, City
    )
    chosen = engine.client.chat.completions.create(**asked, extra_body={"structured_outputs": {"choice": ["A?", "B!"]}})
    assert chosen.choices[0].message.content in ("A?", "B!")


def test_the_penalties_pass_over_the_prompt(engine):
    prompt = RECORDED["text"]["prompt"] * 3
    plain, penalized = (
        engine.step(Generation(prompt, 3, settings=STREAMED | penalties)).tokens
        for penalties in ({}, {"frequency_penalty": 2, "presence_penalty": 2})
    )
    assert penalized == plain == prompt[:3]


def test_the_stop_input_ends_a_generation_in_good_order(engine):
    call = engine.begin(Generation([1], 900, settings=STREAMED), "mine")
    call.reader.add(next(call.replies))
    engine.stop("nobody's")
    engine.stop("mine")
    reader = engine.finish(call)
    assert not reader.failure
    assert 0 < len(reader.take().tokens) < 900


def test_a_repeated_prompt_comes_from_the_cache(gpu):
    asked = Generation(list(range(100, 170)), 1, settings=STREAMED)
    assert [gpu.step(asked).cached_tokens for _ in range(2)] == [0, 64]


def test_the_pytorch_backend_counts_cached_tokens_one_by_one(pytorch):
    asked = Generation(list(range(200, 270)), 1, settings=STREAMED)
    assert [pytorch.step(asked).cached_tokens for _ in range(2)] == [0, 69]


def test_the_pytorch_backend_keeps_a_stop_token_and_drops_the_end_token(pytorch):
    prompt = RECORDED["text"]["prompt"]
    answer = pytorch.step(Generation(prompt, 9, settings=STREAMED)).tokens
    newest = list(dict.fromkeys(answer))[-1]
    before = answer[: answer.index(newest)]
    assert before
    # With no end token, `LLM` itself would pass over the stop token.
    cases = [(newest, [], before), (0, [newest], [*before, newest]), (-1, [newest], [*before, newest])]
    for streaming in (True, False):
        for end_id, stops, expected in cases:
            asked = Generation(prompt, 12, stops, settings={"streaming": streaming, "end_id": end_id})
            assert pytorch.step(asked).tokens == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"guided_decoding_guide_type": "json_schema", "guided_decoding_guide": '{"type": "str"}'}, "Unsupported type"),
        ({"runtime_top_p": 2}, "top_p"),
        ({"repetition_penalty": -1}, "penalty"),
    ],
)
def test_a_bad_request_fails_alone_on_the_pytorch_backend(pytorch, settings, message):
    bystander = pytorch.begin(Generation([1], 24, settings=STREAMED))
    assert message in pytorch.finish(pytorch.begin(Generation([1], 9, settings={"end_id": 2, **settings}))).failure
    assert len(pytorch.finish(bystander).take().tokens) == 24


def test_a_bad_guide_fails_every_running_request_of_the_stand_in(gpu):
    bystander = gpu.begin(Generation([1], 900, settings=STREAMED))
    next(bystander.replies)
    guide = {"guided_decoding_guide_type": "json_schema", "guided_decoding_guide": '{"type": "str"}'}
    for call in (gpu.begin(Generation([1], 9, settings=STREAMED | guide)), bystander):
        assert 'Unsupported type "str"' in gpu.finish(call).failure
    assert gpu.step(Generation([1], 1, settings=STREAMED)).tokens


@pytest.mark.slow
def test_the_cpu_engine_works_for_nobody_who_left_though_it_does_not_stream(project, docker, apt_image):
    model = {"source": tiny_model(project.folder / "tiny", max_position_embeddings=30_000), "gpu": "cpu"}
    model |= {"streaming": False, "max_batch_size": 1, "max_seq_len": 30_000}
    with engine_of(docker, project.write({"tiny": model}).build("tiny", DIRECTLY)) as engine:
        # Either would hold the only place for many minutes.
        calls = {}
        for name in ("running", "waiting"):
            calls[name] = engine.begin(Generation([1], 29_000, settings={"end_id": -1}), name)
            # These round trips also let it arrive before the next.
            for _ in range(20):
                engine.stop("waiting")
        calls["running"].replies.cancel()
        assert engine.finish(calls["waiting"]).take().tokens == []
