import shlex
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, strategies

from trtbake.deploy.documents import yaml_text
from trtbake.deploy.names import Destination, Identity
from trtbake.errors import Refused
from unit.deploy.records import GB, documents, record, text_for

HOSTS = ("docker", "compose", "cloud-init")
AWKWARD_PATH = "/etc/it's $HOME `id` %n: #x \\ é/key"
TRAPS = strategies.sampled_from(["no", "On", "~", "1e3", "0o7", "22:22", "a:", "a: b", "- a", "a #b", "a\n---\nb\n"])


def words_of(command):
    return shlex.split(command.replace("\\\n", ""), comments=True)


def settings_of(user_data, variable):
    text = documents(user_data)[0]["write_files"][0]["content"]
    return subprocess.check_output(["bash", "-c", f'{text}\nprintf %s "${variable}"'], text=True)


@given(TRAPS | strategies.text() | strategies.text("a: #\n-\t\r'\"").map(lambda text: f"{text}\n"))
def test_any_text_stays_in_its_field(text):
    data = [{"value": text, "list": [text], "next": 1}, {"last": text}]
    assert documents(yaml_text(data)) == data


@pytest.mark.parametrize("target", Destination)
def test_the_digest_is_pinned(target):
    assert f"{record().reference}@{record().digest}" in text_for(target)


@pytest.mark.parametrize("target", Destination)
def test_an_image_that_was_never_pushed_is_named_by_its_tag_with_a_warning(target, capsys):
    text = text_for(target, replace(record(), digest=None))
    assert record().reference in text and "@sha256" not in text
    assert "never pushed" in capsys.readouterr().err


def test_docker_gets_what_four_split_ranks_need():
    words = words_of(text_for("docker", record(ranks=4, engine=140 * GB, split=True), drain_seconds=100))
    assert {"--gpus=all", "--shm-size=2048m", "--ulimit=memlock=-1", "--restart=unless-stopped"} <= set(words)
    assert {"--mount=type=volume,target=/var/tmp", "--env=TRTBAKE_JOIN_DIR=/var/tmp"} <= set(words)
    assert {"--env=TRTBAKE_DRAIN_SECONDS=100", "--stop-timeout=120"} <= set(words)


@pytest.mark.parametrize("target", ["docker", "compose", "kubernetes", "kserve"])
def test_a_whole_cpu_engine_asks_for_no_gpu_and_no_room_to_join(target):
    text = text_for(target, record("cpu"))
    assert "gpu" not in text and "JOIN" not in text


def test_a_path_reaches_each_platform_as_it_was_written():
    mount = words_of(text_for("docker", api_key_file=AWKWARD_PATH))[-2]
    assert mount.split(",")[1] == f"source={AWKWARD_PATH}"
    (service,) = documents(text_for("compose", api_key_file=AWKWARD_PATH))[0]["services"].values()
    assert service["volumes"][0]["source"] == AWKWARD_PATH.replace("$", "$$")
    assert settings_of(text_for("cloud-init", api_key_file=AWKWARD_PATH), "key_file") == AWKWARD_PATH


@pytest.mark.parametrize("target", HOSTS)
def test_ports_open_only_with_a_key_or_by_force(target):
    assert text_for(target).count("127.0.0.1:") == 4
    with pytest.raises(Refused, match="--api-key-file"):
        text_for(target, host="0.0.0.0")
    assert "0.0.0.0:9000:9000" in text_for(target, host="0.0.0.0", api_key_file="/etc/key")
    assert "[::]:9001:9000" in text_for(target, host="::", force=True, port_offset=1)


@pytest.mark.parametrize(
    ("registry", "login"),
    [
        ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", "aws"),
        ("europe-west4-docker.pkg.dev/project/models", "gcp"),
        ("team.azurecr.io", "azure"),
        ("team.azurecr.io.example.com", "none"),
        ("ghcr.io/org", "none"),
    ],
)
def test_the_registrys_name_chooses_the_cloud_identity(registry, login):
    assert settings_of(text_for("cloud-init", record(registry=registry)), "login") == login


def test_user_data_fits_aws_with_every_option():
    longest = record(name="m" * 63, ranks=8, split=True, registry=f"{'r' * 50}.azurecr.io/{'o' * 100}")
    text = text_for("cloud-init", longest, api_key_file=f"/{'k' * 200}", login_file=f"/{'l' * 200}")
    assert text.startswith("#cloud-config\n") and len(text.encode()) < 16_000


@pytest.mark.parametrize(
    ("target", "choices", "message"),
    [
        ("docker", {"namespace": "a"}, "--namespace does not apply to --to docker"),
        ("kubernetes", {"port_offset": 1}, "--port-offset does not apply"),
        ("docker", {"host": "example.com"}, "not an IP address"),
        ("compose", {"api_key_file": "key"}, "absolute path"),
        ("docker", {"api_key_file": "/a,target=/etc"}, "without commas"),
        ("cloud-init", {"login_file": "/a\nb"}, "absolute path"),
        ("cloud-init", {"login_file": "/a" * 4000}, "AWS takes"),
        ("cloud-init", {"identity": Identity.GCP}, "ghcr.io is not a registry of gcp"),
        ("cloud-init", {"identity": Identity.AWS, "login_file": "/a"}, "two ways"),
    ],
)
def test_refusals(target, choices, message):
    with pytest.raises(Refused, match=message):
        text_for(target, **choices)


def test_a_host_takes_one_gpu_of_a_list():
    with pytest.raises(Refused, match="--gpu"):
        text_for("compose", record("h100"), record("l4"))


def test_an_oci_folder_must_be_mirrored_first():
    with pytest.raises(Refused, match="trtbake mirror oci:out:latest"):
        text_for("docker", replace(record(), reference="oci:out:latest"))
