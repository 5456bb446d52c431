"""Adapters and speculation on the stand-in's double of `LLM`. No TensorRT-LLM is involved."""

import json
import os
import re

import grpc
import pytest
import requests
from tritonclient.grpc import service_pb2, service_pb2_grpc

from integration.server.probing import HARDENED
from integration.shipping.models import ANSWER, CHECKS, parrot
from lab import images
from lab.adapter_requests import mixed_requests_get_their_tokens
from lab.adapters import random_adapter, recorded
from lab.containers import started
from lab.project import DIRECTLY, SMOLLM2
from lab.pytorch_drafts import head_config
from lab.pytorch_requests import chat, speculation_keeps_the_answer_and_refuses_what_it_lacks
from lab.tiny_model import ANSWER_TOKEN, CONFIG, family, tiny_model
from trtbake.model.shape import read_shape
from trtbake_server.gateway.generation import Generation
from trtbake_server.gateway.tensors import MODEL, Tensors
from trtbake_server.manifest import adapter_id

BASE = recorded("base")
END = CONFIG["eos_token_id"]
LAYER_LIMIT = 4_000_000


@pytest.fixture
def entry(project, standin):
    def write(source, top=None, **settings):
        model = {"source": source, "backend": "pytorch", "gpu": "h100", "base_image": standin("26.07")}
        limits = {"max_batch_size": 8, "max_seq_len": 128, "max_num_tokens": 64}
        return project.write({"m": {**model, **limits, **settings}}, **(top or {}))

    return write


def asked_directly(served, prompt, max_tokens, stop_tokens=(), **settings):
    """Past the gateway: the tokens of each response, or else the model's refusal."""
    asked = Generation(prompt, max_tokens, settings={"streaming": True, **settings}, stop_tokens=stop_tokens)
    with grpc.insecure_channel(served.address(8001)) as channel:
        triton = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        tensors = Tensors(triton.ModelMetadata(service_pb2.ModelMetadataRequest(name=MODEL)), 0)
        reader, responses = tensors.reader(asked), []
        for reply in triton.ModelStreamInfer(iter([tensors.request(asked)]), timeout=240):
            reader.add(reply)
            responses.append(list(step.tokens) if (step := reader.take()) else [])
    return reader.failure or [tokens for tokens in responses if tokens]


def steps_of_last_answer(served):
    return tuple(map(int, re.findall(r"stand-in: (\d+) tokens in (\d+) steps", served.logs())[-1]))


def test_two_adapters_give_each_name_its_recorded_tokens_and_share_no_prefix(project, docker, entry):
    adapters = {name: str(recorded(name).folder) for name in ("first", "second")}
    entry(SMOLLM2, adapters=adapters, max_adapter_rank=8, warm_up=False)
    with started(docker, project.build("m", DIRECTLY), gpus=True, **HARDENED) as served:
        replies = [chat(served.url(9000), name).json() for name in ("m", "first", "second", "first")]
        cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
        assert cached[1:] == [0, 0, len(BASE.prompt_tokens) - 1]
        mixed_requests_get_their_tokens(served.url(9000), {"m": "base", "first": "first", "second": "second"})
        assert "has no adapter with" in asked_directly(served, [1], 1, lora_task_id=adapter_id("third"))


def test_a_draft_is_baked_and_gives_the_same_answer_in_fewer_steps(project, docker, entry):
    # As its own draft, the model guesses every token right.
    entry(SMOLLM2, speculation={"method": "draft", "source": SMOLLM2, "tokens": 3}, warm_up=False)
    image = project.build("m", DIRECTLY)
    assert images.manifest_of(docker, image)["speculation"]["source"] == SMOLLM2
    with started(docker, image, gpus=True, **HARDENED) as served:
        speculation_keeps_the_answer_and_refuses_what_it_lacks(served.url(9000), "m")
        prompt, tokens = BASE.prompt_tokens, BASE.tokens

        def answer(*arguments, **settings):
            return [token for response in asked_directly(served, prompt, *arguments, **settings) for token in response]

        responses = asked_directly(served, prompt, 30, end_id=2)
        assert [token for response in responses for token in response] == tokens and max(map(len, responses)) >= 4
        assert steps_of_last_answer(served) == (len(tokens) + 1, 4)
        # Each of these ends inside the second step.
        assert answer(3) == answer(30, end_id=tokens[3]) == tokens[:3]
        assert answer(30, [tokens[2]]) == answer(30, [tokens[2]], end_id=2) == tokens[:3]
        assert "it has no penalties" in asked_directly(served, prompt, 1, repetition_penalty=1.2)
        assert "has no adapter with" in asked_directly(served, prompt, 1, lora_task_id=1)


def assert_alternates_in_fewer_steps(served):
    """A parrot that may not end says its word and its end token by turns."""
    responses = asked_directly(served, [70], 20)
    assert [token for response in responses for token in response] == [ANSWER_TOKEN, END] * 10
    assert max(map(len, responses)) > 1 and steps_of_last_answer(served)[1] < 20


@pytest.mark.slow
def test_ngram_guesses_what_repeats(project, docker, entry):
    parrot(project.folder / "tiny")
    with started(docker, entry("./tiny", speculation="ngram").build("m", DIRECTLY), gpus=True) as served:
        assert_alternates_in_fewer_steps(served)


@pytest.mark.slow
def test_mtp_gives_several_tokens_a_step(project, docker, entry):
    config = tiny_model(project.folder / "tiny", num_hidden_layers=5) / "config.json"
    experts = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    glm = {**family("Glm4MoeForCausalLM", "glm4_moe"), "first_k_dense_replace": 4, "num_nextn_predict_layers": 1}
    config.write_text(json.dumps(CONFIG | experts | glm))
    entry("./tiny", speculation={"method": "mtp", "tokens": 2}, warm_up=False)
    with started(docker, project.build("m", DIRECTLY), gpus=True) as served:
        # The stand-in counts up for a model that its CPU engine lacks.
        responses = asked_directly(served, [70], 12)
        assert [token for response in responses for token in response] == list(range(65, 77))
        assert max(map(len, responses)) > 1


@pytest.mark.slow
def test_a_pickled_head_over_the_layer_limit_is_joined_and_the_model_is_greedy(
    project, docker, entry, pushed_standin, registry
):
    parrot(project.folder / "tiny", num_hidden_layers=6)
    (head := project.folder / "head").mkdir()
    (head / "config.json").write_text(json.dumps(head_config(read_shape(CONFIG), max_position_embeddings=64)))
    (head / "pytorch_model.bin").write_bytes(os.urandom(2 * LAYER_LIMIT))
    settings = {
        "speculation": {"method": "eagle3", "source": "./head"},
        "checks": CHECKS,
        "max_layer_size": LAYER_LIMIT,
    }
    entry("./tiny", {"registry": f"{registry}/pytorch-head"}, base_image=pushed_standin("26.07"), **settings)
    docker("pull", image := project.build("m", "--push"))
    assert json.loads(project.run("inspect", "--json", image).stdout)["images"][0]["join_bytes"] == 2 * LAYER_LIMIT
    with started(docker, image, gpus=True, **HARDENED) as served:
        assert_alternates_in_fewer_steps(served)
        assert chat(served.url(9000), "m").json()["choices"][0]["message"]["content"] == ANSWER
        assert chat(served.url(9000), "m", temperature=0.7).status_code == requests.codes.bad_request
        assert "it has no sampling" in asked_directly(served, [70], 1, runtime_top_p=0.9)


@pytest.mark.slow
def test_the_warm_up_fails_where_the_backend_drops_a_part_that_is_built_for(project, docker, entry):
    parrot(project.folder / "tiny", standin_faults={"lora": "the MLP gets none"})
    random_adapter(project.folder / "adapter", CONFIG, modules=["q_proj"])
    entry("./tiny", adapters={"a": "./adapter"})
    assert "ignores an adapter's gate_proj, up_proj, down_proj" in project.run("build", "m", expect=1).stderr
    entry("./tiny", adapters={"a": "./adapter"}, adapter_modules=["q_proj"])
    assert images.manifest_of(docker, project.build("m", DIRECTLY))["warm_up"] == "done"
