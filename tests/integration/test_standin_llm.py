"""The double of `LLM` has the traps that other tests rely on it for."""

import json

import pytest

from lab.tiny_model import ANSWER_TOKEN, CONFIG, tiny_model
from standin import gpu
from standin.image import HERE

pytestmark = pytest.mark.slow
MPIRUN = ("mpirun", "--allow-run-as-root", "--bind-to", "none", "--oversubscribe", "-n", "1")
TRIAL = HERE / "trial.py"
# As much of a newer openai as the executor imports.
NEWER_OPENAI = "openai/types/responses/response_content_part_added_event.py"


@pytest.fixture
def trial(docker, standin, tmp_path):
    (module := tmp_path / "newer" / NEWER_OPENAI).parent.mkdir(parents=True)
    module.write_text("PartReasoningText = None\n")
    (tmp_path / "newer/openai/__init__.py").touch()
    mounts = {tiny_model(tmp_path / "model", says="Yes"): "/model", tmp_path / "newer": "/newer", TRIAL: "/trial.py"}

    def run(arguments, **changes):
        variables = {"HOME": "/tmp", "PYTHONPATH": "/newer", "OMPI_MCA_btl_tcp_if_include": "lo"} | changes
        flags = ["--rm", "--gpus=all", "--network=none", "--read-only", "--tmpfs=/tmp:exec"]
        flags += [f"--volume={source}:{target}:ro" for source, target in mounts.items()]
        flags += [f"--env={name}={value}" for name, value in variables.items()]
        command = [*MPIRUN, "python3", "/trial.py", json.dumps(arguments)]
        return docker.run("run", *flags, standin("26.07"), *command, check=False, timeout=300)

    return run


@pytest.mark.parametrize(
    ("sampler", "gpus", "ending"), [("auto", 1, [CONFIG["eos_token_id"]]), ("TRTLLMSampler", 2, [])]
)
def test_it_answers_with_the_oddities_of_each_sampler(docker, trial, sampler, gpus, ending):
    docker.attach_gpus(*[gpu.H100] * gpus)
    done = trial({"sampler_type": sampler, "tensor_parallel_size": gpus})
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("stand-in: worker") == gpus
    assert done.stdout.count("stand-in: compiling norm") == 1
    assert json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{"))) == {
        "plain": [[ANSWER_TOKEN, *ending], "stop"],
        "stopped": [[], "stop"],
        "obeys bad words": sampler == "TRTLLMSampler",
        "text with an end_id": "SamplingParams.stop is not processed by tokenizer",
        "fault": "CUDA error: an illegal memory access was encountered",
        "healthy": True,
    }


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ({}, {"PYTHONPATH": ""}, "cannot import name 'PartReasoningText'"),
        ({"tensor_parallel_size": 2}, {}, "Only 1 GPUs are available"),
        ({"kv_cache_config": {"reuse": False}}, {}, "Extra inputs are not permitted"),
        ({}, {"FLASHINFER_DISABLE_JIT": "1"}, "the JIT cache has no norm"),
    ],
)
def test_it_fails_to_load_where_the_real_one_does(trial, arguments, variables, message):
    done = trial(arguments, **variables)
    assert done.returncode != 0 and message in done.stderr
