"""The Hub on a bad day, with Xet switched on and its real client."""

import json
import os
import random
import re
import subprocess
import sys
import time

import pytest

from lab.hub import FINE_GRAINED_TOKEN, NEEDS_A_RIGHT
from lab.services import free_port
from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT
from lab.xet import SIGNATURE

SHARDS = {f"model-{number}.safetensors": random.Random(number).randbytes(300_000) for number in range(3)}
COMMIT = "c" * 40
XET = {"HF_HUB_DISABLE_XET": "0", "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1", "HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms"}
# huggingface_hub reads its variables as it is imported, so this needs a process of its own.
DOWNLOAD = f"""
import sys
from trtbake.failures import run_reporting_failures
from trtbake.model.hub import download_all

counts = []
run_reporting_failures(lambda: download_all("org/big", {COMMIT!r}, sys.argv[1:], "model", counts.append))
print(counts)
"""


@pytest.fixture
def download(project, hub, tmp_path):
    """Gives what was said. A success must have brought every byte, and counted each once."""
    hub.repositories["org/big"] = {COMMIT: SHARDS}

    def run(names=tuple(SHARDS), expect=0, first=""):
        variables = {**os.environ, **project.environment, **XET, "DOCKER_HOST": f"unix://{tmp_path}/none"}
        variables["PYTHONPATH"] = f"{CHECKOUT}/src:{CHECKOUT}/entrypoint"
        done = subprocess.run(
            [sys.executable, "-c", first + DOWNLOAD, *names], env=variables, capture_output=True, text=True
        )
        assert done.returncode == expect, done.stderr
        assert SIGNATURE not in done.stderr and "unexpected" not in done.stderr
        if not expect:
            files = {path.name: path.read_bytes() for path in tmp_path.glob(f"hub-home/hub/*/snapshots/{COMMIT}/*")}
            assert files == {name: SHARDS[name] for name in names}
            assert sum(json.loads(done.stdout)) == sum(map(len, files.values()))
        return done.stderr

    return run


def test_xet_brings_the_files_and_each_byte_counts_once(hub, download):
    storage = hub.use_xet()
    assert download() == ""
    assert set(storage.served) == {"reconstructions", "xorbs"}


def test_a_passing_failure_of_xet_is_retried(hub, download):
    (storage := hub.use_xet()).faults = [503, 503]
    assert "by Xet" in download(["model-0.safetensors"])
    assert "plain" not in storage.served


@pytest.mark.parametrize("blocked", [{"reconstructions": 403}, {"xorbs": 503}, {"token": 404}], ids=str)
def test_where_xet_keeps_failing_plain_http_takes_over(hub, download, blocked):
    (storage := hub.use_xet()).blocked = blocked
    assert download().count("plain HTTP is used") == 1
    assert storage.served.count("plain") == len(SHARDS)


def test_so_it_does_where_nothing_answers_for_the_storage(hub, download, monkeypatch):
    status, headers, body = (storage := hub.use_xet()).grant()
    closed = {"X-Xet-Cas-Url": f"http://127.0.0.1:{free_port()}"}
    monkeypatch.setattr(storage, "grant", lambda: (status, headers | closed, body))
    assert "plain HTTP is used" in download()


def test_where_both_are_blocked_the_host_is_named(hub, download):
    hub.use_xet().blocked = {"reconstructions": 403, "plain": 403}
    assert f"error: localhost:{hub.url.rpartition(':')[2]} denies access to org/big" in download(expect=2)


def test_a_file_that_only_xet_can_bring_says_so(hub, download):
    hub.use_xet().blocked = {"reconstructions": 403}
    lower_limit = "from huggingface_hub import constants; constants.MAX_HTTP_DOWNLOAD_SIZE = 1000"
    assert "is too large for plain HTTP, and Xet failed" in download(["model-0.safetensors"], 1, lower_limit)


@pytest.fixture
def model(project, hub, tmp_path):
    hub.publish("org/tiny", tiny_model(tmp_path / "tiny"))
    project.write({"m": {"source": "org/tiny", "gpu": "l4"}})


@pytest.mark.parametrize("limited", ["/api/", "/resolve/"])
def test_a_rate_limit_is_waited_out_as_announced(project, hub, model, limited, monkeypatch):
    answer = hub.answer

    def limit_at_first_request(path, token):
        if limited in path and not hub.limited_until:
            hub.limited, hub.limited_until = limited, time.time() + 2.9
        return answer(path, token)

    monkeypatch.setattr(hub, "answer", limit_at_first_request)
    said = project.run("plan").stderr
    # Files that are fetched side by side each say so, and one that is asked for later has less time left.
    assert re.fullmatch(r"(Can't get org/tiny: the Hub's rate limit is reached. Trying again in [23].0 s.\n)+", said)
    assert "again in 3.0 s" in said


@pytest.mark.parametrize("limited", ["/api/", "/resolve/"])
def test_a_rate_limit_far_beyond_the_window_is_not_waited_for(project, hub, model, limited):
    hub.limited, hub.limited_until = limited, time.time() + 86400
    (problem,) = project.plan(expect=1)[0]["problems"]
    assert "rate limit" in problem["reason"] and "Try again in 86" in problem["fix"] and "HF_TOKEN" in problem["fix"]


def test_the_hubs_hint_is_shown_unless_it_misleads(project, hub, model):
    hub.gated.add("org/tiny")
    assert NEEDS_A_RIGHT in project.run("build", "m", expect=2, HF_TOKEN=FINE_GRAINED_TOKEN).stderr
    hub.repositories.clear()
    assert "password" not in project.run("build", "m", expect=2).stderr
