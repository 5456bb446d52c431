"""Each way in which a container refuses to start or ends early has its own exit code."""

import http.client
import json
import socket
from contextlib import closing

import openai
import pytest

from integration.server.probing import client_of, exit_code, ranks_of
from lab.containers import started
from lab.services import wait_for
from standin import gpu

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TWO = (gpu.H100, gpu.H100)
SLICE = ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", 9, 0, 60, 40 << 30)
ENOUGH = ("--gpus=all", "--shm-size=1g")


@pytest.mark.parametrize(
    ("gpus", "flags", "code", "words"),
    [
        (TWO, ["--shm-size=1g"], 10, "--gpus all"),
        ((gpu.H100,), ENOUGH, 11, "needs 2 GPUs, but 1 is visible"),
        ((gpu.H100, gpu.A100), ENOUGH, 12, "found:     NVIDIA A100"),
        ((SLICE, SLICE), [*ENOUGH, "--env=TRTBAKE_STRICT_CHECKS=1"], 13, "60 SMs"),
        (TWO, [*ENOUGH, "--env=STANDIN_CUDA=11080"], 14, "supports only 11.8"),
        (TWO, [*ENOUGH, "--env=STANDIN_FREE_BYTES=1000"], 15, "0.0 GiB free"),
        (TWO, [*ENOUGH, "--tmpfs=/tmp:ro"], 21, "--tmpfs /tmp"),
        (TWO, ["--gpus=all"], 17, "--shm-size=2g"),
        (TWO, [*ENOUGH, "--env=TRTBAKE_DRAIN_SECONDS=soon"], 2, "TRTBAKE_DRAIN_SECONDS is `soon`"),
        (TWO, [*ENOUGH, "--env=TRTBAKE_LOAD_TIMEOUT_SECONDS=1"], 23, "raise TRTBAKE_LOAD_TIMEOUT_SECONDS"),
        ((gpu.A100, gpu.A100), [*ENOUGH, "--env=TRTBAKE_SKIP_CHECKS=capability"], 22, "incompatible device"),
    ],
)
def test_a_refusal_reaches_the_log_and_the_termination_log(docker, pair_image, tmp_path, gpus, flags, code, words):
    image = pair_image()
    docker.attach_gpus(*gpus)
    (log := tmp_path / "termination-log").touch()
    log.chmod(0o666)
    done = docker.run("run", "--rm", "--network=none", f"-v{log}:/dev/termination-log", *flags, image, check=False)
    assert done.returncode == code, done.stderr[-3000:]
    assert words in log.read_text()
    assert log.read_text() in done.stderr


def test_flags_go_to_triton_and_a_command_runs_as_given(docker, cpu_image):
    assert docker("run", "--rm", cpu_image, "echo", "as given") == "as given"
    done = docker.run("run", "--rm", cpu_image, "--no-such-flag", check=False)
    assert done.returncode == 22
    assert "unrecognized option '--no-such-flag'" in done.stderr


def test_a_killed_rank_ends_the_container_and_its_streams_get_an_error(docker, pair_image):
    variables = {"TRTBAKE_KV_CACHE_FRACTION": "0.55"}
    with started(docker, pair_image(), gpus=True, shm_size="1g", env=variables) as served:
        config = served.container.exec_run(["sh", "-c", "cat /tmp/trtbake-*/repository/tensorrt_llm/config.pbtxt"])
        assert b'"0.55"' in config.output
        follower = ranks_of(served)[1]
        asked = {"model": "tiny-2", "prompt": "a", "n": 64, "max_tokens": 500, "extra_body": {"ignore_eos": True}}
        next(chunks := client_of(served).completions.create(**asked, stream=True))
        follower.kill()
        with pytest.raises(openai.APIError, match="before the answer's end"):
            list(chunks)
        assert exit_code(served) == 24
        wait_for(lambda: "error: rank 1 died" in served.logs(), served.logs, 5)


def test_a_stop_waits_until_a_slow_client_has_its_whole_answer(docker, pair_image):
    # More than the client's buffer holds, and less than the server's, so the request counts as finished.
    asked = {"model": "tiny-2", "prompt": "a " * 200, "echo": True, "n": 16, "max_tokens": 1}
    with started(docker, pair_image(), gpus=True, shm_size="1g", env={"TRTBAKE_DRAIN_SECONDS": "120"}) as served:
        # Not through the published port: Docker's proxy would take the whole answer at once.
        address = served.container.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
        with closing(http.client.HTTPConnection(address, 9000)) as client:
            client.sock = socket.socket()
            client.sock.settimeout(60)
            client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            client.sock.connect((address, 9000))
            client.request("POST", "/v1/completions", json.dumps(asked))
            reply = client.getresponse()
            served.container.kill("TERM")
            wait_for(lambda: "Waiting for 1 connections" in served.logs(), served.logs, 60)
            choices = json.load(reply)["choices"]
        assert [choice["text"].startswith(asked["prompt"]) for choice in choices] == [True] * 16
        assert exit_code(served) == 0
        assert "did not" not in served.logs()
