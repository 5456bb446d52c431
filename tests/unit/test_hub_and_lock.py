"""`plan`, `lock` and `add` against a Hub of the tests' own."""

import hashlib
import json

import httpx2
import pytest

from lab.hub import GOOD_TOKEN, STRANGERS_TOKEN
from lab.planning import published_folder
from lab.services import free_port
from lab.tiny_model import tiny_model
from trtbake.errors import TrtbakeError
from trtbake.model import hub_errors

# A base that names its digest needs no registry.
BASE = f"example.com/base:1@sha256:{hashlib.sha256(b'a base').hexdigest()}"
ENTRY = {"source": "org/tiny", "gpu": "l4", "base_image": BASE}


@pytest.fixture
def model(tmp_path, hub, project):
    hub.publish("org/tiny", tiny_model(tmp_path / "tiny"))
    project.write({"m": ENTRY})
    return tmp_path / "tiny"


def pinned(project):
    return project.lock["models"]["m"]["model"]


def test_planning_downloads_no_weights_and_writes_no_lock(project, hub, model):
    (item,) = project.plan()
    assert (item["ok"], item["gpus"], item["parameters"]) == (True, 1, 2_496_768)
    assert "config.json" in hub.downloads and "model.safetensors" not in hub.downloads
    assert not (project.folder / "models.lock").exists()


@pytest.mark.parametrize("publishes_hashes", [True, False])
def test_the_lock_pins_commit_and_hashes_and_then_needs_no_hub(project, hub, model, publishes_hashes):
    hub.publishes_hashes = publishes_hashes
    project.run("lock")
    weights = hashlib.sha256((model / "model.safetensors").read_bytes()).hexdigest()
    assert project.lock["version"] == 1
    assert pinned(project)["files"]["model.safetensors"]["digest"] == f"sha256:{weights}"
    assert ("model.safetensors" in hub.downloads) != publishes_hashes
    hub.requests.clear()
    assert project.plan()[0]["locked"]
    assert hub.requests == []


def test_a_pin_stays_until_update_and_a_readme_does_not_change_the_engine(project, hub, model):
    project.run("lock")
    first, key = pinned(project)["commit"], project.plan()[0]["engine_key"]
    (model / "README.md").write_text("news")
    second = hub.publish("org/tiny", model)
    project.run("lock")
    assert pinned(project)["commit"] == first
    project.run("lock", "--update")
    assert (pinned(project)["commit"], project.plan()[0]["engine_key"]) == (second, key)


def test_a_failed_update_keeps_the_old_pins(project, hub, model):
    project.run("lock")
    before = project.lock
    hub.repositories.clear()
    assert "no such repository" in project.run("lock", "--update", expect=2).stderr
    assert project.lock == before


def test_locked_refuses_a_missing_or_stale_lock(project, hub, model):
    assert "org/tiny is not locked" in project.run("build", "m", "--locked", expect=2).stderr
    project.run("lock")
    project.write({"m": {**ENTRY, "revision": "v2"}})
    assert "is stale" in project.run("build", "m", "--locked", expect=2).stderr
    project.write({"m": {**ENTRY, "source": model}}).run("lock")
    tiny_model(model, seed=1)
    assert "is stale" in project.run("build", "m", "--locked", expect=2).stderr


def test_entries_that_are_gone_leave_the_lock_and_calibration_data_enters_it(project, hub, model, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.jsonl").write_text('{"text": "a"}')
    commit = hub.publish("org/data", tmp_path / "data")
    project.run("lock")
    project.write({"fp8": {**ENTRY, "quantization": "fp8", "calibration": "org/data"}}).run("lock")
    assert list(project.lock["models"]) == ["fp8"]
    assert project.lock["models"]["fp8"]["calibration"]["commit"] == commit


@pytest.mark.parametrize(
    ("content", "message"), [("<<<<<<< HEAD", "is damaged"), ('{"version": 2, "pins": []}', "Upgrade trtbake")]
)
def test_a_lock_that_cannot_be_read_is_left_alone(project, model, content, message):
    (project.folder / "models.lock").write_text(content)
    assert message in project.run("lock", expect=2).stderr
    assert (project.folder / "models.lock").read_text() == content


def test_a_download_is_checked_against_its_hash(project, hub, model):
    hub.corrupted.add("config.json")
    assert "does not match its pinned hash" in project.plan(expect=1)[0]["problems"][0]["reason"]
    hub.corrupted.clear()
    assert project.plan()[0]["ok"]


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "gated and no token is set"), ("hf_expired", "rejects your token"), (STRANGERS_TOKEN, "Accept the licence")],
    ids=["no token", "bad token", "no licence"],
)
def test_a_gated_model_tells_three_causes_apart(project, hub, model, token, message):
    hub.gated.add("org/tiny")
    said = project.run("build", "m", expect=2, HF_TOKEN=token).stderr
    assert message in said
    assert not token or token not in said
    assert project.plan(HF_TOKEN=GOOD_TOKEN)[0]["ok"]


def test_passing_faults_are_retried(project, hub, model):
    hub.faults = [429, 503]
    assert project.run("plan").stderr.count("Trying again") == 2


def test_time_outs_are_retried_with_backoff_and_then_explained(monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)

    def request():
        raise httpx2.ReadTimeout("timed out")

    with pytest.raises(TrtbakeError, match=r"(?s)timed out.*HF_ENDPOINT"):
        hub_errors.asking_hub("org/tiny", request)
    assert waits == [1, 2, 4, 8]


def test_a_proxy_is_honoured(project, hub, model):
    """The test Hub also answers requests in proxy form. Nothing listens at the endpoint itself."""
    closed = f"http://127.0.0.1:{free_port()}"
    assert project.plan(HF_ENDPOINT=closed, HTTP_PROXY=hub.url, NO_PROXY="", no_proxy="")[0]["ok"]


def test_one_entry_that_fails_does_not_hide_the_others(project, model):
    project.write({"m": ENTRY, "typo": {**ENTRY, "source": "org/tini"}, "auto": {**ENTRY, "triton": "24.04"}})
    items = project.plan(expect=2)
    assert [(item["name"], item["ok"]) for item in items] == [("m", True), ("typo", False), ("auto", False)]
    assert items[0].keys() == items[1].keys() == items[2].keys()


def test_plan_prints_json_for_a_catalogue_that_does_not_load(project):
    project.write({"m": {"source": "a/b", "max_input_len": 5}}, regstry="x")
    printed = json.loads(project.run("plan", "--json", expect=2).stdout)
    assert printed["models"][0]["problems"][0]["field"] == "max_input_len"
    assert printed["problems"][0]["fix"] == "Did you mean `registry`?"


def test_add_takes_a_url_and_finds_settings_that_fit(project, hub, tmp_path):
    hub.publish("meta/Llama-3.1-70B", published_folder(tmp_path / "llama", "Llama-3.1-70B-Instruct"))
    name = project.run("add", "https://huggingface.co/meta/Llama-3.1-70B", "--gpu", "H100").stdout.strip()
    assert name == "llama-3-1-70b"
    (item,) = project.plan(name)
    assert item["precision"]["quantization"] == "fp8"
