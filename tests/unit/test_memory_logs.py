"""The memory estimate beside what TensorRT-LLM logged in public reports. docs/figures.md shows these rows."""

import pytest

from lab.planning import model_of, published, recipe_of
from lab.tools import CHECKOUT
from trtbake.recipe.gpu_choice import listed_gpus
from trtbake.toolchains.choice import toolchain_for
from trtbake.toolchains.design import Limits, Target
from trtbake.toolchains.trtllm.memory import estimate, step_activations

LLAMA3, LLAMA31 = "Meta-Llama-3-8B-Instruct", "Llama-3.1-8B-Instruct"
AWQ = {"gpu": "a100", "quantization": "int4_awq", "tensor_parallel": 2}
QUANTITIES = {
    "weights, MiB": lambda *inputs: estimate(*inputs).weights / 2**20,
    "activations, MiB": lambda *inputs: step_activations(*inputs) / 2**20,
    "cache, tokens": lambda *inputs: estimate(*inputs).kv_cache_tokens,
}
# The report, the model, its settings and limits, a quantity, its logged value, and the error that is tolerated.
LOGS = [
    ("TensorRT-LLM 3636", LLAMA31, {}, Limits(64, 131072, 128000), "weights, MiB", 15380, 0.02),
    ("tensorrtllm_backend 576", LLAMA3, AWQ, Limits(8, 8000, 4096), "weights, MiB", 2723, 0.02),
    ("tensorrtllm_backend 576", LLAMA3, AWQ, Limits(8, 8000, 4096), "cache, tokens", 17210 * 64, 0.02),
    ("tensorrtllm_backend 577", LLAMA3, {"tensor_parallel": 2}, Limits(8, 2**20, 8192), "weights, MiB", 8231, 0.02),
    ("tensorrtllm_backend 577", LLAMA3, {"tensor_parallel": 2}, Limits(8, 2**20, 8192), "activations, MiB", 480, 0.2),
    ("server 7664", LLAMA31, {"gpu": "a100-40gb"}, Limits(256, 131072, 8192), "cache, tokens", 91456, 0.5),
]


@pytest.mark.parametrize(("report", "model", "settings", "limits", "quantity", "logged", "tolerance"), LOGS)
def test_the_docs_state_the_error(report, model, settings, limits, quantity, logged, tolerance):
    recipe = recipe_of(**settings)
    target = Target(recipe, listed_gpus(recipe)[0], model_of(published(model)), toolchain_for(recipe))
    estimated = QUANTITIES[quantity](target, limits)
    assert estimated == pytest.approx(logged, rel=tolerance)
    row = f"| {quantity} | {logged:,} | {estimated:,.0f} | {estimated / logged - 1:+.1%} |"
    lines = (CHECKOUT / "docs/figures.md").read_text().splitlines()
    assert any(report in line and line.endswith(row) for line in lines), row
