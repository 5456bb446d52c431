"""Adapters and lookahead on the stand-in of NVIDIA's C++ backend."""

import pytest

from lab import engine_scenarios, scenarios
from lab.adapter_requests import mixed_requests_get_their_tokens
from lab.adapters import recorded
from lab.containers import started
from lab.project import DIRECTLY, SMOLLM2
from standin import gpu

ADAPTERS = {"billing": "first", "legal": "second"}


@pytest.fixture(scope="module")
def serve(new_project, standin, current_docker):
    def serving(**settings):
        entry = {"source": SMOLLM2, "gpu": "h100", "base_image": standin(), "max_batch_size": 4, "max_seq_len": 1024}
        current_docker.attach_gpus(gpu.H100)
        built = new_project().write({"smollm2": entry | settings}).run("build", "smollm2", DIRECTLY)
        assert "follows the engine" not in built.stderr
        return started(current_docker, built.stdout.strip(), gpus=True)

    return serving


def test_two_adapters_and_their_base_are_served_side_by_side(serve):
    with serve(adapters={name: recorded(record).folder for name, record in ADAPTERS.items()}) as served:
        mixed_requests_get_their_tokens(served.url(9000), {"smollm2": "base", **ADAPTERS})
        engine_scenarios.prefixes_stay_with_their_adapter(served, [*ADAPTERS, "smollm2"])
        engine_scenarios.triton_takes_no_other_adapter(served)


@pytest.mark.slow
def test_lookahead_gives_the_same_text_in_fewer_steps_and_refuses_what_it_lacks(serve):
    with serve(speculation="lookahead") as served:
        for prompt, text in scenarios.RECORDED["smollm2"].items():
            asked = {"model": "smollm2", "prompt": prompt, "max_tokens": scenarios.RECORDED["new_tokens"]}
            assert engine_scenarios.post(served, "completions", **asked).json()["choices"][0]["text"] == text
            assert "".join(scenarios.generate_stream(served, prompt)) == text
        engine_scenarios.lookahead_sends_several_tokens_a_step(served)
        engine_scenarios.lookahead_refuses_what_it_lacks(served, "smollm2")
