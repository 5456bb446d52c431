"""One tiny image with a split engine: a Job builds and pushes it, and then each platform serves it."""

import base64
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

from integration.deploy.fleet import Fleet
from integration.deploy.host import check, write_files, write_programs
from integration.deploy.node import Container, end_pod, pods_of, running_pod
from lab import tools
from lab.services import free_offset, free_port, service, wait_for
from lab.wheels import wheels
from standin import gpu
from trtbake.cache import link_tree
from unit.deploy.records import header_command, of_kind, pod_of
from unit.deploy.test_environment import AWKWARD

pytestmark = pytest.mark.slow

LOGIN = "builder:open:sesame"
HTPASSWD = "builder:$2b$04$dA6o1zXUF1s9rUbdBOUhD.KFIS4vbl2ik5AcBodwml1ewQKBY/43G"
KEY = {"Authorization": "Bearer right-key"}
QUESTION = {"model": "tiny", "prompt": "a", "max_tokens": 4}


@dataclass
class PrivateRegistry:
    address: str
    login: str
    # A folder for DOCKER_CONFIG that has the login.
    client: object


@pytest.fixture(scope="module")
def private_registry(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("private"), f"127.0.0.1:{free_port()}"
    (folder / "htpasswd").write_text(HTPASSWD)
    settings = {
        "version": "0.1",
        "http": {"addr": address},
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "auth": {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    logins = {"auths": {address: {"auth": base64.b64encode(LOGIN.encode()).decode()}}}
    (folder / "config.json").write_text(json.dumps(logins))
    command = [
        tools.debian("bookworm", "docker-registry") / "usr/bin/docker-registry",
        "serve",
        folder / "registry.yml",
    ]
    with service(command, folder / "log", lambda: requests.get(f"http://{address}/v2/").status_code == 401):
        yield PrivateRegistry(address, LOGIN, folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def fleet(new_project, current_docker, standin, private_registry):
    login, bases = {"DOCKER_CONFIG": str(private_registry.client)}, f"{private_registry.address}/base"
    for release in ("25.08", "26.07"):
        current_docker("tag", standin(release), f"{bases}:{release}")
        current_docker("push", f"{bases}:{release}", env=login)
    plain, more = new_project(), {"warmed": {"gpu": "h100", "backend": "pytorch", "base_image": f"{bases}:26.07"}}
    fleet = Fleet(plain.folder, plain.environment | login)
    return fleet.write_models(registry=private_registry.address, base=f"{bases}:25.08", more=more)


@pytest.fixture(scope="module")
def job_choices(fleet, cluster, private_registry):
    """The Job's libraries reach it on its volume, as in an air gap."""
    link_tree(wheels(), fleet.folder / "files/wheels")
    logins = f"--from-file=.dockerconfigjson={private_registry.client}/config.json"
    cluster.run("create", "secret", "generic", "logins", "--type=kubernetes.io/dockerconfigjson", logins)
    pip = ("--from-literal=PIP_NO_INDEX=1", "--from-literal=PIP_FIND_LINKS=/volume/files/wheels")
    cluster.run("create", "secret", "generic", "pip", *pip)
    return {"registry_secret": "logins", "env_secret": "pip", "tag": "from-a-job"}


@pytest.fixture(scope="module")
def built_by_job(fleet, job_choices, cluster, current_docker, tmp_path_factory):
    """Gives what the command prints, once the Job's pod has run in Docker and its end is reported to the cluster."""

    def build(name):
        current_docker.attach_gpus(gpu.H100)
        folder, claims = tmp_path_factory.mktemp("pod"), {"files": fleet.folder / "files"}
        with fleet.start_jobs(cluster, name, **job_choices) as command:
            try:
                (pod,) = pods_of(cluster, command, f"build-{name}-", count=1)
                # The registry listens on the host's loopback.
                with running_pod(pod["spec"], current_docker, cluster, folder, claims=claims, host_network=True) as job:
                    assert current_docker("wait", job.name) == "0", job.logs()
                end_pod(cluster, pod, 0, (folder / "termination-log").read_text())
                out, err = command.communicate(timeout=120)
            finally:
                command.kill()
        shutil.rmtree(folder)
        assert command.returncode == 0, err
        (reference,) = out.splitlines()
        return reference

    return build


@pytest.fixture(scope="module")
def pushed_image(built_by_job):
    return built_by_job("tiny")


def test_a_job_pushes_the_image_that_its_name_means_on_this_machine(fleet, pushed_image):
    assert pushed_image.partition("@")[0] + "@sha256:" in fleet.run("deploy", "tiny", "--to", "docker").stdout


@pytest.mark.parametrize("by_tag", [False, True])
def test_the_headers_command_makes_the_same_file(fleet, pushed_image, by_tag):
    image = f"{pushed_image.rpartition(':')[0]}:latest" if by_tag else "tiny"
    text = fleet.run("deploy", image, "--to", "kubernetes", "--monitoring", "--env", "NOTE=it's\n$(A)").stdout
    again, pinned = header_command(text), pod_of(of_kind(text, "Deployment")[0])["containers"][0]["image"]
    assert "@sha256:" in pinned and pinned in text.splitlines()[1]
    assert again[1] == (pinned if by_tag else "tiny")
    assert fleet.run(*again).stdout == text


def test_a_job_warms_up_and_verifies_an_image_of_the_pytorch_backend(fleet, built_by_job):
    (found,) = json.loads(fleet.run("inspect", "--json", built_by_job("warmed")).stdout)["images"]
    assert found["manifest"]["warm_up"] == "done"
    # A Job has no container to check.
    assert {check["status"] for check in found["verify"]["checks"]} == {"passed", "skipped"}


def test_an_image_that_is_pushed_is_tagged_without_a_job(fleet, job_choices, cluster, pushed_image):
    before = cluster.run("get", "jobs", "--output=name").stdout
    with fleet.start_jobs(cluster, "tiny", **job_choices | {"tag": "again"}) as command:
        try:
            out, err = command.communicate(timeout=120)
        finally:
            command.kill()
    assert (command.returncode, out) == (0, f"{pushed_image}\n"), err
    assert cluster.run("get", "jobs", "--output=name").stdout == before
    fleet.run("inspect", f"{pushed_image.rpartition(':')[0]}:again")


def test_the_units_steps_log_in_pull_and_end_in_an_answer(fleet, pushed_image, private_registry, docker, tmp_path):
    (tmp_path / "login").write_text(f"{private_registry.login}\n")
    offset, files = free_offset(), ("--login-file", tmp_path / "login", "--api-key-file", tmp_path / "keys/key")
    text = fleet.run("deploy", pushed_image, "--to", "cloud-init", "--port-offset", offset, *files).stdout
    assert "sesame" not in text
    script, unit = write_files(text, tmp_path)
    steps = dict(line.split("=", 1) for line in unit.read_text().splitlines() if line.startswith("Exec"))
    start, stop = (f"{tmp_path}{steps[step]}".split() for step in ("ExecStart", "ExecStop"))
    write_programs(tmp_path / "bin", {"nvidia-smi": "echo 9.0, 81559, NVIDIA H100 80GB HBM3"})
    (tmp_path / "run").mkdir()
    variables = {**docker.environment, "RUNTIME_DIRECTORY": str(tmp_path / "run")}
    variables["PATH"] = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), variables["PATH"]])
    assert not docker("images", "--quiet", f"{private_registry.address}/tiny")
    base = f"http://127.0.0.1:{9000 + offset}"
    with service(start, tmp_path / "log", lambda: requests.get(f"{base}/health/ready").ok, env=variables) as unit_main:
        key = {"Authorization": f"Bearer {(tmp_path / 'keys/key').read_text().strip()}"}
        assert requests.post(f"{base}/v1/completions", json=QUESTION).status_code == 401
        assert requests.post(f"{base}/v1/completions", json=QUESTION, headers=key).json()["choices"]
        check(*stop, env=variables)
        assert unit_main.wait(60) == 0
    assert (tmp_path / "keys/key").stat().st_mode & 0o077 == 0
    check(script, "stop", env=variables)


def test_the_docker_command_serves_a_split_engine(fleet, pushed_image, docker):
    command = fleet.run("deploy", "tiny", "--to", "docker", "--port-offset", free_offset()).stdout
    check("sh", "-c", command, env=fleet.environment)
    try:
        server = Container(docker, "tiny")
        server.wait_until_healthy()
        assert requests.post(f"{server.url(9000)}/v1/completions", json=QUESTION).json()["choices"]
    finally:
        docker("rm", "--force", "--volumes", "tiny")


def test_the_deployments_pod_joins_its_engine_requires_the_key_and_stops_cleanly(
    fleet, pushed_image, cluster, docker, tmp_path
):
    options = ("--api-key-secret", "key", "--pre-pull", "--env-secret", "more", "--env", f"NOTE={AWKWARD}")
    text = fleet.run("deploy", pushed_image, "--to", "kubernetes", *options).stdout
    cluster.run("create", "secret", "generic", "more", "--from-literal=HOME=/tmp")
    cluster.run("create", "secret", "generic", "key", "--from-literal=api-key=right-key")
    cluster.apply(text)
    (pod,) = wait_for(lambda: cluster.get("pods", "--selector=app.kubernetes.io/name=tiny"), "the Deployment's pod")
    (container,) = pod["spec"]["containers"]
    docker("pull", container["image"], env=fleet.environment)
    assert "join" in [volume["name"] for volume in pod["spec"]["volumes"]]
    with running_pod(pod["spec"], docker, cluster, tmp_path) as server:
        server.wait_for_probes(container)
        assert {f"NOTE={AWKWARD}", "HOME=/tmp"} <= set(server.details["Config"]["Env"])
        url = f"{server.url(9000)}/v1/completions"
        assert requests.post(url, json=QUESTION).status_code == 401
        assert requests.post(url, json=QUESTION, headers=KEY).json()["choices"]
        # KServe sends Triton's requests to this port where there is a key.
        url = f"{server.url(9000)}/v2/models/ensemble/generate"
        assert "text_output" in requests.post(url, json={"text_input": "a", "max_tokens": 4}, headers=KEY).json()
        scrape = pod["metadata"]["annotations"]
        metrics = requests.get(server.url(scrape["prometheus.io/port"]) + scrape["prometheus.io/path"])
        assert "trtbake_requests_running" in metrics.text
        docker("exec", server.name, *container["lifecycle"]["preStop"]["exec"]["command"][:-1], 0)
        docker("stop", server.name)
        assert server.details["State"]["ExitCode"] == 0, server.logs()
    (tmp_path / "holder").mkdir()
    with running_pod(pod_of(of_kind(text, "DaemonSet")[0]), docker, cluster, tmp_path / "holder") as holder:
        assert "sleep infinity" in docker("top", holder.name)
