"""An adapter as `source`, held against what the real PEFT computes."""

import json
import shutil

import pytest
import requests
from safetensors.numpy import load_file

from integration.shipping.models import ANSWER, parrot
from lab import containers, real_peft
from lab.adapters import WEIGHTS, merged_model, random_adapter, recorded
from lab.model_folders import edit_tensors, shard
from lab.project import DIRECTLY, SMOLLM2
from lab.tiny_model import CONFIG, tiny_model

pytestmark = pytest.mark.slow
COMMITTED = {"rslora": "second", "patterns": "third", "dora": "dora"}
MADE_HERE = ("modules_to_save", "resized", "own_template")


@pytest.mark.parametrize("feature", [*COMMITTED, *MADE_HERE])
def test_the_merged_image_gives_pefts_tokens(project, docker, apt_image, feature):
    if feature in COMMITTED:
        wanted = recorded(COMMITTED[feature])
    else:
        wanted = recorded(feature, real_peft.made_by("make_large_adapters.py"))
    project.write({"m": {"source": wanted.folder, "gpu": "cpu", "quantization": "int8", "max_seq_len": 128}})
    body = {"messages": [{"role": "user", "content": wanted.prompt}], "temperature": 0, "return_token_ids": True}
    with containers.started(docker, project.build("m", DIRECTLY)) as server:
        answer = requests.post(f"{server.url(9000)}/v1/chat/completions", json={"model": "m", **body}).json()
    (choice,) = answer["choices"]
    assert answer["prompt_token_ids"] == wanted.prompt_tokens
    assert choice["token_ids"][: len(wanted.tokens)] == wanted.tokens
    assert (choice["message"]["content"], choice["finish_reason"]) == (wanted.text, "stop")
    pins = project.lock["models"]["m"]
    assert WEIGHTS in pins["model"]["files"] and pins["other_models"]["base_model"]["source"] == SMOLLM2


@pytest.mark.parametrize(("backend", "release"), [("tensorrt", "25.08"), ("pytorch", "26.07")])
def test_a_gpu_toolchain_is_given_the_merged_model(project, standin, backend, release):
    """Only the adapter's own tokenizer has the answer, and only its embedding and head lead to it."""
    taught, adapter = parrot(project.folder / "taught"), random_adapter(project.folder / "adapter", CONFIG)
    shutil.copy(taught / "tokenizer.json", adapter)
    ends = {
        name: load_file(taught / "model.safetensors")[name] for name in ("model.embed_tokens.weight", "lm_head.weight")
    }
    edit_tensors(adapter / WEIGHTS, lambda it: it.update({f"base_model.model.{name}": ends[name] for name in ends}))
    entry = {"source": adapter, "base_model": shard(tiny_model(project.folder / "base")), "gpu": "h100"}
    project.write({"m": entry | {"backend": backend, "triton": release, "base_image": standin(release)}})
    assert project.run("run", project.build("m", DIRECTLY), "--prompt", "Hi").stdout.strip() == ANSWER


def test_merges_give_pefts_logits_in_transformers(tmp_path, cache):
    made = real_peft.made_by("compare_merges.py", "make")
    for adapter in (made / "adapters").iterdir():
        merged_model(adapter, (adapter / "base").resolve(), tmp_path / adapter.name)
    real_peft.run(real_peft.DATA / "compare_merges.py", "compare", made, tmp_path)
    differences = json.loads((tmp_path / "differences.json").read_text())
    assert {name: pair for name, pair in differences.items() if not pair[0] < 1e-4 < 1e-2 < pair[1]} == {}
    tied = {
        path.parent.name
        for path in tmp_path.glob("tied*/config.json")
        if json.loads(path.read_text())["tie_word_embeddings"]
    }
    assert tied == {"tied, lora kept tied", "tied, saved and kept tied", "tied, resized"}
