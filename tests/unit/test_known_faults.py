"""What TensorRT-LLM accepts and then gets wrong."""

import pytest

from lab.planning import errors_of, plan_of, published, with_config
from lab.tiny_model import CONFIG

TINY = {"config.json": CONFIG}


def gptq(**details):
    return with_config(TINY, quantization_config={"quant_method": "gptq", "bits": 4, **details})


@pytest.mark.parametrize(
    ("documents", "layout"),
    [
        (gptq(checkpoint_format="gptq_v2"), "gptq_v2"),
        (gptq(checkpoint_format="marlin"), "marlin"),
        (gptq(format="GPTQ_V2"), "gptq_v2"),
        (gptq(is_marlin_format=True), "marlin"),
        (gptq() | {"quantize_config.json": {"checkpoint_format": "bitblas"}}, "bitblas"),
    ],
)
def test_only_the_first_layout_of_gptq_is_read(documents, layout):
    (error,) = errors_of(plan_of(documents))
    assert f"gptq in the {layout} layout" in error.reason
    assert plan_of(gptq(checkpoint_format="gptq", is_marlin_format=False)).ok


def test_phi_3_has_no_int8():
    (error,) = errors_of(plan_of(published("Phi-3-mini-128k-instruct"), quantization="int8"))
    assert error.change == {"quantization": "fp8"}


def test_dynamic_rope_needs_a_release_before_the_one_that_wants_an_alpha():
    documents = with_config(TINY, rope_scaling={"type": "dynamic", "factor": 2})
    (error,) = errors_of(plan_of(documents, triton="25.12"))
    assert error.change == {"triton": "25.11"}


def test_an_fp8_cache_warns_for_qwen_2_alone():
    def warned(name):
        plan = plan_of(published(name), quantization="fp8", kv_cache_dtype="fp8")
        return plan.ok and any("garbage" in problem.reason for problem in plan.problems)

    assert warned("Qwen2.5-7B-Instruct") and not warned("Llama-3.1-8B-Instruct")
