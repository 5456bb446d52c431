import json
import re

import pytest

from lab.planning import published_folder
from lab.tiny_model import CHAT_TEMPLATE, tiny_model


@pytest.mark.parametrize(
    ("ending", "defaults", "expected"),
    [("", "{}", None), ("<think>", "{}", "separate"), ("<think>", "{reasoning: inline}", "inline")],
)
def test_a_model_that_thinks_gets_its_reasoning_apart_unless_the_defaults_decide(
    project, hub, tmp_path, ending, defaults, expected
):
    (tiny_model(tmp_path / "tiny") / "chat_template.jinja").write_text(CHAT_TEMPLATE + ending)
    hub.publish("org/tiny", tmp_path / "tiny")
    (project.folder / "models.yaml").write_text(f"defaults: {defaults}\n")
    project.run("add", "org/tiny", "--gpu", "l4")
    assert json.loads(project.run("list", "--json").stdout)["models"][0]["settings"]["reasoning"] == expected


@pytest.fixture
def add_llama(project):
    published_folder(project.folder / "llama", "Llama-3.1-70B-Instruct")
    return lambda *options, expect=0: project.run("add", "./llama", "--gpu", "h100", *options, expect=expect).stderr


def test_add_warns_of_a_small_cache(add_llama):
    assert re.search(r"(?s)holds only 24,000 tokens.*This works: `tensor_parallel: 2`", add_llama())


@pytest.mark.parametrize(
    ("defaults", "concurrency", "gpus", "formats"),
    [
        ("{}", 2, 1, ["fp8", None]),
        ("{tensor_parallel: 8, max_seq_len: 1k}", 24, 2, ["fp8", None]),
        ("{quantization: int4_awq}", 2, 1, ["int4_awq", None]),
        ("{backend: pytorch}", 100, 4, [None, "fp8"]),
    ],
)
def test_add_picks_the_smallest_that_meets_a_goal(project, add_llama, defaults, concurrency, gpus, formats):
    (project.folder / "models.yaml").write_text(f"defaults: {defaults}\n")
    add_llama("--concurrency", concurrency, "--context", "8k")
    (item,) = project.plan("--alternatives")
    assert (item["limits"]["max_batch_size"], item["limits"]["max_seq_len"]) == (concurrency, 8192)
    assert [item["gpus"], item["precision"]["quantization"], item["precision"]["kv_cache_dtype"]] == [gpus, *formats]
    assert item["kv_cache_tokens"] >= concurrency * 8192
    assert all(way["gpus"] >= gpus for way in item["alternatives"] if way["full_length_requests"] >= concurrency)


@pytest.mark.parametrize(("context", "reason"), [("32k", "no way to serve"), ("1m", "has a context of 131,072")])
def test_a_goal_out_of_reach_is_refused_with_the_nearest(project, add_llama, context, reason):
    said = add_llama("--concurrency", 1000, "--context", context, expect=2)
    assert reason in said and not (project.folder / "models.yaml").exists()
    assert "is 8 x h100" in add_llama(*re.search("ask for `(.*)`", said)[1].split())


def test_a_goal_is_met_on_every_gpu_of_the_defaults(project):
    published_folder(project.folder / "llama", "Llama-3.1-8B-Instruct")
    defaults = {"gpu": ["l40s", "h100"], "overrides": {"h100": {"kv_cache_fraction": 0.2}}}
    (project.folder / "models.yaml").write_text(f"defaults: {json.dumps(defaults)}\n")
    project.run("add", "./llama", "--concurrency", 20, "--context", "8k")
    assert [item["full_length_requests"] >= 20 for item in project.plan()] == [True, True]
