"""The integration tests' scenarios on NVIDIA's real base, with this host's own Docker and GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import engine_scenarios, images, scenarios
from lab.adapters import recorded
from lab.containers import started
from lab.project import SMOLLM2, Project
from trtbake.recipe.gpus import GPUS

RELEASES = os.environ.get("TRTBAKE_TEST_RELEASES", "25.08").split()
PROMPT = "The capital of Denmark is"
# In 16 bits, and from one run to the next, greedy text may drift from float32's. Its start should not.
START = scenarios.RECORDED["smollm2"][PROMPT][: len(" the capital of")]
QUESTION = "What is the capital of Denmark?"


@pytest.fixture(scope="module", params=RELEASES)
def catalogue(request, devices, tmp_path_factory):
    def write(**settings):
        limits = {"max_batch_size": 16, "max_seq_len": 4096, "max_num_tokens": 1024, "kv_cache_fraction": 0.2}
        entry = {"source": SMOLLM2, "gpu": "auto", "triton": request.param, **limits, **settings}
        return Project(tmp_path_factory.mktemp("project")).write({"smollm2-trt": entry})

    return write


@pytest.fixture(scope="module")
def image(catalogue):
    built = catalogue().run("build", "smollm2-trt")
    # A host with no way to NVIDIA's registry may have been given the base.
    assert [line for line in built.stderr.splitlines() if "warning:" in line and "the local copy" not in line] == []
    return built.stdout.strip()


@pytest.fixture(scope="module")
def served(docker, image):
    with started(docker, image, gpus=True) as server:
        yield server


def test_the_first_command(catalogue):
    assert "Copenhagen" in catalogue().run("run", "smollm2-trt", "--prompt", QUESTION).stdout


def test_every_route_answers_without_echoing_the_prompt(served):
    assert scenarios.generate(served, PROMPT).startswith(START)
    assert scenarios.generate(served, PROMPT, model="tensorrt_llm_bls").startswith(START)
    assert "".join(scenarios.generate_stream(served, PROMPT)).startswith(START)
    assert scenarios.generate_over_grpc(served, PROMPT).startswith(START)


def test_a_prompt_longer_than_one_step_is_chunked_and_recalled(served):
    filler = "The sky is blue. The grass is green. " * 200
    prompt = f"The secret word is pelican. {filler}The secret word is"
    assert "pelican" in scenarios.generate(served, prompt)


def test_no_network_a_read_only_root_and_any_user(docker, image):
    options = {"network_mode": "none", "read_only": True, "user": "4242", "cap_drop": ["ALL"]}
    with started(docker, image, gpus=True, wait=False, **options) as server:
        assert scenarios.generate_from_inside(server, PROMPT).startswith(START)


def test_a_repeat_compiles_nothing_and_the_versions_are_recorded(catalogue, docker, image):
    assert "is up to date" in catalogue().run("build", "smollm2-trt").stderr
    assert {"tensorrt", "tensorrt_llm"} <= images.manifest_of(docker, image)["versions"].keys()


def test_another_gpu_is_refused(catalogue, devices):
    other = next(gpu for gpu in GPUS.values() if not any(map(gpu.is_like, devices)))
    assert "but the build GPU is" in catalogue(gpu=other.name).run("build", "smollm2-trt", expect=2).stderr


@pytest.mark.parametrize(
    "settings",
    [{"quantization": "int8"}, {"quantization": "fp8", "kv_cache_dtype": "fp8"}, {"pipeline_parallel": 2}],
    ids=lambda settings: ",".join(map(str, settings.values())),
)
def test_other_shapes(catalogue, devices, settings):
    project = catalogue(**settings)
    planning = project.start("plan")
    if planning.communicate() and (planning.returncode or settings.get("pipeline_parallel", 1) > len(devices)):
        pytest.skip("this host's GPUs can't run that")
    assert "Copenhagen" in project.run("run", "smollm2-trt", "--prompt", QUESTION).stdout


def test_adapters_answer_side_by_side(catalogue, docker):
    answers = {"smollm2-trt": recorded("base"), "billing": recorded("first"), "legal": recorded("second")}
    project = catalogue(adapters={name: answer.folder for name, answer in answers.items() if answer.folder})
    with started(docker, project.build("smollm2-trt"), gpus=True) as server, ThreadPoolExecutor(6) as pool:

        def first_word(name):
            asked = {"model": name, "messages": [{"role": "user", "content": answers[name].prompt}], "max_tokens": 8}
            reply = engine_scenarios.post(server, "chat/completions", **asked, temperature=0)
            return reply.json()["choices"][0]["message"]["content"].split()[0]

        names = [*answers] * 4
        assert list(pool.map(first_word, names)) == [answers[name].text.split()[0] for name in names]
        engine_scenarios.prefixes_stay_with_their_adapter(server, list(answers))
        engine_scenarios.triton_takes_no_other_adapter(server)


def test_lookahead_accepts_guesses_and_keeps_the_text(catalogue, devices, docker):
    if devices[0].capability >= (10, 0):
        pytest.skip("lookahead has no kernels for this GPU")
    with started(docker, catalogue(speculation="lookahead").build("smollm2-trt"), gpus=True) as server:
        assert "".join(scenarios.generate_stream(server, PROMPT)).startswith(START)
        engine_scenarios.lookahead_sends_several_tokens_a_step(server)
        engine_scenarios.lookahead_refuses_what_it_lacks(server, "smollm2-trt")
