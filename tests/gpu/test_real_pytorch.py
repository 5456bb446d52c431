"""The catalogue's entries for the PyTorch backend, on NVIDIA's real base with this host's own Docker and GPU."""

import json

import pytest

from integration.server.probing import HARDENED, client_of
from lab import images, scenarios
from lab.adapter_requests import mixed_requests_get_their_tokens
from lab.adapters import SERVED, recorded
from lab.containers import started
from lab.planning import catalogue_recipes
from lab.project import SMOLLM2, Project
from lab.pytorch_requests import speculation_keeps_the_answer_and_refuses_what_it_lacks

QUESTION = "What is the capital of Denmark?"
WEATHER = {
    "name": "weather",
    "description": "Tells a city's weather.",
    "parameters": {"properties": {"city": {"type": "string"}}},
}


@pytest.fixture
def build(devices, tmp_path, docker):
    """Builds and verifies an entry for this host's GPU, and gives its image."""

    def image(name, **settings):
        entry = catalogue_recipes()[name].settings.model_dump(mode="json", exclude_defaults=True)
        project = Project(tmp_path).write({name: {**entry, "gpu": "auto", "max_seq_len": 8192, **settings}})
        planning = project.start("plan")
        if planning.communicate() and (planning.returncode or settings.get("pipeline_parallel", 1) > len(devices)):
            pytest.skip("this host's GPUs can't run that")
        project.run("verify", reference := project.build(name))
        assert images.manifest_of(docker, reference)["warm_up"] == "done"
        return reference

    return image


@pytest.mark.parametrize(
    "settings",
    [{}, {"quantization": "fp8", "kv_cache_dtype": "fp8"}, {"pipeline_parallel": 2}],
    ids=lambda settings: ",".join(map(str, settings.values())) or "plain",
)
def test_smollm2_answers_with_no_network_and_no_compiler(build, docker, settings):
    options = {"network_mode": "none", "shm_size": "2g", "env": {"FLASHINFER_DISABLE_JIT": "1"}, **HARDENED}
    with started(docker, build("smollm2-pytorch", **settings), gpus=True, wait=False, **options) as served:
        assert "Copenhagen" in scenarios.chat_from_inside(served, "smollm2-pytorch", QUESTION)


def test_each_adapter_gives_the_tokens_that_peft_gave(build, docker):
    image = build("smollm2-pytorch", adapters={name: str(recorded(name).folder) for name in SERVED})
    with started(docker, image, gpus=True, shm_size="2g") as served:
        names = {"smollm2-pytorch": "base", **{name: name for name in SERVED}}
        mixed_requests_get_their_tokens(served.url(9000), names)


@pytest.mark.parametrize("speculation", ["ngram", {"method": "draft", "source": SMOLLM2}], ids=["ngram", "draft"])
def test_speculation_changes_no_greedy_answer(build, docker, speculation):
    with started(docker, build("smollm2-pytorch", speculation=speculation), gpus=True, shm_size="2g") as served:
        speculation_keeps_the_answer_and_refuses_what_it_lacks(served.url(9000), "smollm2-pytorch")


@pytest.mark.parametrize("name", ["gpt-oss-20b", "qwen3-8b-fp8"])
def test_a_model_that_thinks_answers_and_calls_a_tool(build, docker, name):
    with started(docker, build(name), gpus=True, wait=False) as served:
        served.wait_until_ready(1800)
        with client_of(served) as client:

            def ask(text, **more):
                asked = {"messages": [{"role": "user", "content": text}], "seed": 1, "max_completion_tokens": 4096}
                return client.chat.completions.create(model=name, **asked, **more).choices[0].message

            assert "Copenhagen" in ask(QUESTION).content
            (call,) = ask("How is the weather in Oslo?", tools=[{"type": "function", "function": WEATHER}]).tool_calls
            assert "Oslo" in json.loads(call.function.arguments)["city"]
