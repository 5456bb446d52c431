"""Settings, Triton's command and the repository."""

import socket
from dataclasses import replace
from pathlib import Path

import pytest

from lab.manifests import MANIFEST
from standin.templates import templates_of
from trtbake.toolchains.templates import fill_all, parse, placeholders
from trtbake.toolchains.trtllm.parameters import FIXED
from trtbake_server import triton
from trtbake_server.failure import Exit, Failure
from trtbake_server.repository import repository_for
from trtbake_server.settings import Settings, read_settings
from trtbake_server.workers import require_free_ports


def test_what_kubernetes_injects_for_services_is_passed_over():
    injected = {
        "TRTBAKE_PORT": "tcp://10.0.0.1:80",
        "TRTBAKE_HTTP_PORT": "tcp://10.0.0.2:80",
        "TRTBAKE_SERVICE_HOST": "x",
    }
    assert read_settings(injected) == Settings()


def test_every_bad_variable_is_reported_at_once():
    bad = {"HTTP_PORT": "70000", "KV_CACHE_FRACTION": "nan", "LOG_LEVEL": "loud", "SKIP_CHECKS": "gpu", "WORKERS": "0"}
    with pytest.raises(Failure) as failure:
        read_settings({f"TRTBAKE_{name}": value for name, value in bad.items()})
    assert all(f"TRTBAKE_{name} is `{value}`, but must be" in str(failure.value) for name, value in bad.items())


def test_a_key_comes_from_a_file_and_is_never_shown(tmp_path):
    (tmp_path / "key").write_text("secret\n")
    settings = read_settings({"TRTBAKE_API_KEY_FILE": str(tmp_path / "key")})
    assert settings.api_key == "secret"
    assert "secret" not in repr(settings)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"TRTBAKE_API_KEY": ""}, "is empty"),
        ({"TRTBAKE_API_KEY": "secret\nsecret"}, "one line"),
        ({"TRTBAKE_API_KEY_FILE": "/no/secret"}, "can't be read"),
        ({"TRTBAKE_API_KEY": "secret", "TRTBAKE_API_KEY_FILE": "/key"}, "both set"),
    ],
)
def test_a_key_that_did_not_arrive_does_not_open_the_server(variables, words):
    with pytest.raises(Failure, match=words) as failure:
        read_settings(variables)
    assert "secret" not in str(failure.value)


def test_port_flags_act_as_variables():
    variables, others = triton.split_port_flags(["--http-port", "1", "--log-verbose=1", "--grpc-port=2"])
    assert (read_settings(variables).http_port, read_settings(variables).grpc_port, others) == (
        1,
        2,
        ["--log-verbose=1"],
    )


@pytest.mark.parametrize("flag", ["--allow-sagemaker=true", "--allow-vertex-ai", "--allow-grpc=false"])
def test_flags_that_would_bypass_the_key_or_the_gateway_are_refused(flag):
    with pytest.raises(Failure, match="Leave it out"):
        triton.refuse_conflicts([flag], Settings(api_key="secret"))


def test_only_rank_0_loads_every_model_and_ranks_share_no_memory_region():
    places = {"root": Path("/r"), "repository": Path("/r/m"), "scratch": Path("/tmp/s")}
    command = triton.command(replace(MANIFEST, ranks=2), Settings(api_key="secret"), **places, token="t", flags=["--x"])
    leader, follower = " ".join(command).split(" : ")
    assert "secret" not in leader + follower
    assert ["--load-model" in leader, "--load-model" in follower, "--x" in leader, "--x" in follower] == [0, 1, 1, 1]
    assert ("prefix-name=s_0_" in leader, "prefix-name=s_1_" in follower) == (True, True)


def test_a_port_in_use_names_its_variable():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Failure, match="TRTBAKE_HTTP_PORT") as failure:
        require_free_ports(Settings(host="127.0.0.1", http_port=taken.getsockname()[1]))
    assert failure.value.code == Exit.PORT


@pytest.mark.parametrize("release", ["25.01", "25.08", "26.07"])
def test_a_joined_engine_and_the_cache_fraction_reach_the_engines_config(tmp_path, release):
    template = templates_of(release)["tensorrt_llm"]
    (model := tmp_path / "root/repository/tensorrt_llm").mkdir(parents=True)
    values = dict.fromkeys(placeholders(template), "1") | FIXED
    (model / "config.pbtxt").write_text(fill_all({"llm": template}, values)["llm"])
    copy = repository_for(tmp_path / "root", tmp_path, engine=tmp_path / 'jo"ined', kv_cache_fraction=0.25)
    found = {
        key: v.string_value for key, v in parse((copy / "tensorrt_llm/config.pbtxt").read_text()).parameters.items()
    }
    assert (found["kv_cache_free_gpu_mem_fraction"], found["cross_kv_cache_fraction"]) == ("0.25", "1")
    assert found["gpt_model_path"] == str(tmp_path / 'jo"ined')
