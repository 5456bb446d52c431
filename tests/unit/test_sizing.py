"""Advice on plans that work but serve badly, alternatives, prefix caching, and what `plan` says of them."""

import json
import re

import pytest

from lab.planning import errors_of, llm_arguments_of, model_of, plan_of, published, published_folder, recipe_of
from trtbake.errors import Refused
from trtbake.plan.alternatives import alternatives
from trtbake.plan.planner import make_plans
from trtbake.recipe import gpus
from trtbake.toolchains.nvidia import base
from trtbake_server.driver import Device

LARGE, SMALL, GEMMA = "Llama-3.1-70B-Instruct", "Llama-3.1-8B-Instruct", "gemma-2-2b-it"
BACKENDS = ("tensorrt", "pytorch")


def warnings_of(name, **settings):
    plan = plan_of(published(name), **settings)
    assert plan.ok
    return [problem for problem in plan.problems if "quantizing takes" not in problem.reason]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_small_cache_is_warned_of_unless_few_requests_are_expected(backend):
    entry = {"backend": backend, "quantization": "fp8"}
    (warning,) = warnings_of(LARGE, **entry)
    assert ("the KV cache holds only" in warning.reason, warning.change) == (True, {"tensor_parallel": 2})
    assert not warnings_of(LARGE, **entry, tensor_parallel=2)
    assert not warnings_of(LARGE, **entry, max_batch_size=4, max_seq_len=4096)
    (warning,) = warnings_of(SMALL, backend=backend, kv_cache_fraction=0.05, max_seq_len=4096)
    assert warning.change == {"kv_cache_fraction": None}


@pytest.mark.parametrize(
    ("name", "settings", "cost", "change"),
    [
        (SMALL, {"kv_cache_dtype": "fp8"}, "prefix caching and context (16,384 tokens instead of 131,072):", "fp8"),
        (SMALL, {"kv_cache_dtype": "fp8", "max_seq_len": "32k"}, "prefix caching:", "fp8"),
        (SMALL, {"kv_cache_dtype": "fp8", "prefix_caching": False}, "context (16,384", "fp8"),
        (SMALL, {"kv_cache_dtype": "fp8", "quantization": "int4"}, "prefix caching and", {"kv_cache_dtype": None}),
        (SMALL, {"kv_cache_dtype": "int8"}, "prefix caching and context", {"kv_cache_dtype": None}),
        (GEMMA, {"max_seq_len": 8192}, "prefix caching: requests may be longer", {"max_seq_len": 4096}),
        (SMALL, {"kv_cache_fraction": 0.2}, "context (", {"kv_cache_fraction": None}),
        (SMALL, {"kv_cache_fraction": 0.2, "backend": "pytorch"}, "context (", {"kv_cache_fraction": None}),
    ],
)
def test_a_choice_that_costs_context_or_prefix_caching_says_so(name, settings, cost, change):
    (warning,) = warnings_of(name, **settings)
    assert warning.reason.startswith(f"costs {cost}")
    assert warning.change == ({"quantization": change} if isinstance(change, str) else change)


@pytest.mark.parametrize(
    "settings",
    [
        {"kv_cache_dtype": "fp8", "quantization": "fp8"},
        {"kv_cache_dtype": "fp8", "backend": "pytorch"},
        {"kv_cache_dtype": "fp8", "prefix_caching": False, "max_seq_len": "16k"},
        {"gpu": "l4"},
        {"gpu": "cpu", "max_seq_len": 512, "prefix_caching": False},
    ],
)
def test_what_costs_nothing_or_was_accepted_is_not_warned_of(settings):
    assert not warnings_of(SMALL, **settings)


def test_a_list_costs_its_larger_gpu_context():
    large, small = make_plans(recipe_of(gpu=["h100", "l4"]), model_of(published(SMALL)))
    assert ("instead of 131,072" in large.problems[0].reason, small.problems) == (True, ())


def test_a_gpu_with_overrides_is_advised_by_itself():
    def problems(name, **settings):
        recipe = recipe_of(gpu=["h100", "l4"], **settings).for_gpu("h100-sxm-80gb")
        return make_plans(recipe, model_of(published(name)))[0].problems

    assert not problems(SMALL, overrides={"h100": {}})
    (warning,) = problems(LARGE, overrides={"h100": {"quantization": "fp8"}})
    assert warning.fix.endswith("Write `tensor_parallel` under the `overrides` of h100-sxm-80gb.")


@pytest.mark.parametrize("backend", BACKENDS)
def test_prefix_caching_is_a_serving_setting(backend):
    def reuses(plan):
        if backend == "pytorch":
            return llm_arguments_of(plan)["kv_cache_config"]["enable_block_reuse"]
        return json.loads(plan.accepted.triton_parameters["enable_kv_cache_reuse"])

    plans = [plan_of(published(SMALL), backend=backend, prefix_caching=value) for value in (None, True, False)]
    assert list(map(reuses, plans)) == [True, True, False]
    assert len({plan.engine_key for plan in plans}) == 1


@pytest.mark.parametrize(
    ("name", "settings", "change"),
    [
        (SMALL, {"kv_cache_dtype": "fp8"}, {"quantization": "fp8"}),
        (GEMMA, {}, {"max_seq_len": 4096}),
        (SMALL, {"gpu": "cpu"}, {"prefix_caching": False}),
        ("Qwen3-Next-80B-A3B-Instruct", {"gpu": "b200"}, {"prefix_caching": False}),
    ],
)
def test_prefix_caching_that_cannot_be_had_is_refused(name, settings, change):
    (error,) = errors_of(plan_of(published(name), **settings, prefix_caching=True))
    assert (error.field, error.change) == ("prefix_caching", change)


def listed(name, **settings):
    ways = alternatives(plan_of(published(name), **settings))
    return [(way.plan.target.ranks, way.plan.accepted.precision.quantization, way.change) for way in ways]


def test_alternatives_follow_the_gpu_the_heads_and_the_release():
    assert {method for _, method, _ in listed(SMALL, gpu="a100")} == {None, "int8", "int4_awq"}
    assert {method for _, method, _ in listed(SMALL, gpu="b200")} == {None, "fp8", "nvfp4"}
    assert listed(SMALL, gpu="cpu") == [(1, None, {}), (1, "int8", {"quantization": "int8"})]
    qwen = listed("Qwen2.5-7B-Instruct")
    assert (8, None, {"tensor_parallel": 4, "pipeline_parallel": 2}) in qwen
    assert not any("kv_cache_dtype" in change for *_, change in qwen)
    assert {change["triton"] for *_, change in listed("Qwen3-8B", triton="25.08")} == {"25.09"}


def test_plan_compares_alternatives_and_names_the_driver(project):
    source = published_folder(project.folder / "llama", LARGE)
    project.write({"m": {"source": source, "gpu": "h100"}, "new": {"source": source, "gpu": "b200", "triton": "26.07"}})
    refused, new = project.plan("--alternatives", expect=2)
    tokens = {
        json.dumps(way["change"]): (way["kv_cache_tokens"], way["small_cache"]) for way in refused["alternatives"]
    }
    assert tokens['{"quantization": "fp8"}'] == (24000, True)
    assert tokens['{"tensor_parallel": 2, "quantization": "fp8"}'] == (222848, False)
    assert refused["driver"] == {"cuda": "12.9", "listed": "575.51.03", "oldest": "525"}
    assert new["prefix_caching"] and "alternatives" not in project.plan("new")[0]
    shown = project.run("plan", "--alternatives", expect=2).stdout
    assert re.search(r"2 +fp8 +bfloat16 +222,848 +131,072 +1 +on +tensor_parallel: 2, quantization: fp8\n", shown)
    assert "580 or later; NVIDIA lists 590.44.01 for CUDA 13.1" in shown


def test_no_fault_of_one_entry_stops_the_plan_of_another(project):
    good = {"source": published_folder(project.folder / "llama", SMALL), "gpu": "h100"}
    faults = {
        "key": {"max_num_seqs": 4},
        "value": {"max_seq_len": "long"},
        "card": {"gpu": "h10"},
        "template": {"chat_template": "gone.jinja"},
        "folder": {"source": "./gone"},
        "path": {"source": f"./{'x' * 300}"},
        "refused": {"triton": "24.04"},
    }
    project.write({**{name: good | fault for name, fault in faults.items()}, "good": good})
    items = project.plan("--alternatives", expect=2)
    assert [(item["name"], item["ok"]) for item in items] == [*((name, False) for name in faults), ("good", True)]
    assert len({tuple(sorted(item)) for item in items}) == 1
    result = project.run("plan", expect=2)
    assert "good on h100-sxm-80gb: fits" in result.stdout and "Use `max_batch_size`" in result.stderr
    assert project.plan("good")[0]["ok"]


@pytest.mark.parametrize(
    ("device", "name", "alias"),
    [
        (Device("NVIDIA A30", (8, 0), 56, 24060 << 20), "a30", "a30-24gb"),
        (Device("NVIDIA L20", (8, 9), 92, 45 << 30), "l20", "l20-48gb"),
        (Device("NVIDIA H200 NVL", (9, 0), 132, 140 << 30), "h200-nvl", "h200-nvl-141gb"),
        (Device("NVIDIA GH200 480GB", (9, 0), 132, 97280 << 20), "gh200-480gb", "gh200"),
    ],
)
def test_a_card_that_got_its_row_later_is_to_auto_what_it_was_before(device, name, alias, monkeypatch):
    found, row = gpus.identify(device, {}), gpus.find(alias, {})
    assert row.name == name and row.is_like(device) and found.smi_names
    monkeypatch.delitem(gpus.GPUS, name)
    monkeypatch.setattr(gpus, "OTHER_NAMES", {})
    before = gpus.identify(device, {})
    assert (found.name, found.memory_mib) == (before.name, before.memory_mib)


def test_short_names_keep_their_meaning():
    assert [gpus.exact_name(name, {}) for name in ("h200", "h20", "h100")] == [
        "h200-sxm-141gb",
        "h20-96gb",
        "h100-sxm-80gb",
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_image_for_an_arm_machine_is_built_only_on_one(backend, monkeypatch):
    plan = plan_of(published(SMALL), gpu="gh200", backend=backend)
    assert "linux/arm64" in plan.problems[0].fix
    monkeypatch.setattr(base, "machine", lambda: "x86_64")
    with pytest.raises(Refused, match="built here is for x86_64"):
        plan.target.toolchain.probe(plan.target, plan.accepted, None)
