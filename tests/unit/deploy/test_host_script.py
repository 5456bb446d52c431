"""host.sh with every program that reaches outside replaced by one that records its call."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from unit.deploy.records import GB, documents, record, text_for

HARMLESS = ("cat", "dirname", "install", "mkdir", "mktemp", "rm", "tail", "touch")
H100 = "9.0, 81559, NVIDIA H100 80GB HBM3"
DOCKER = """
case $1 in
  image) [[ -e $STATE/pulled ]] ;;
  info) echo /var/lib/docker ;;
  login) cat >"$STATE/password" ;;
  pull) cat "$DOCKER_CONFIG/config.json" >"$STATE/config" 2>/dev/null
        [[ -e $STATE/failed ]] || { touch "$STATE/failed"; exit 1; }
        touch "$STATE/pulled" ;;
esac
"""
CURL = """
case $* in
  *oauth2/exchange*) [[ $(cat) == from-the-host ]] && echo '{"refresh_token": "from-the-registry"}' ;;
  *Metadata*) echo '{"access_token": "from-the-host"}' ;;
esac
"""


@dataclass
class Host:
    folder: Path

    def program(self, name, body=""):
        path = self.folder / "bin" / name
        path.write_text(f'#!/bin/bash\necho "{name} $*" >>"$STATE/calls"\n{body}\n')
        path.chmod(0o755)

    def serve(self, image=None, **choices):
        for file in documents(text_for("cloud-init", image or record(), **choices))[0]["write_files"]:
            (self.folder / Path(file["path"]).name).write_text(file["content"])
        variables = {"PATH": self.folder / "bin", "STATE": self.folder, "RUNTIME_DIRECTORY": self.folder / "run"}
        command = ["/bin/bash", self.folder / "host.sh", "serve"]
        return subprocess.run(command, env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def calls(self, start=""):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(start)]


@pytest.fixture
def host(tmp_path):
    for name in ("bin", "run"):
        (tmp_path / name).mkdir()
    for name in HARMLESS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    (tmp_path / "bin/python3").symlink_to(Path(sys.executable).resolve())
    host = Host(tmp_path)
    bodies = {"docker": DOCKER, "curl": CURL, "sleep": "", "df": f"echo {500 * GB}", "nvidia-smi": f"echo {H100}"}
    for name, body in bodies.items():
        host.program(name, body)
    return host


def test_it_waits_for_the_driver_retries_the_pull_and_pulls_only_once(host):
    host.program("nvidia-smi", f'[[ -e $STATE/driver ]] || {{ touch "$STATE/driver"; exit 9; }}; echo {H100}')
    first, second = host.serve(), host.serve()
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert "Waiting for NVIDIA's driver" in first.stderr
    assert (len(host.calls("docker pull")), len(host.calls("docker run"))) == (2, 2)


@pytest.mark.parametrize(
    ("program", "body", "status", "message"),
    [
        ("nvidia-smi", "echo no driver; exit 9", 1, "driver does not answer: no driver"),
        ("nvidia-smi", "echo 8.0, 81920, A100; echo 8.0, 81920, A100", 78, "this host has: 8.0, 81920, A100; 8.0"),
        ("nvidia-smi", f"echo {H100}", 78, "needs 2 x h100-sxm-80gb"),
        ("nvidia-smi", "echo 9.0, 4000, small; echo 9.0, 4000, small", 78, "needs 2 x"),
        ("df", f"echo {40 * GB}", 78, "/var/lib/docker has 40 GB free"),
    ],
)
def test_an_unfit_host_is_told_before_the_pull(host, program, body, status, message):
    host.program("nvidia-smi", f"echo {H100}; echo {H100}")
    host.program(program, body)
    done = host.serve(record(ranks=2))
    assert done.returncode == status and message in done.stderr
    assert not host.calls("docker pull") and not host.calls("docker run")


@pytest.mark.parametrize("quote", ["'", '"'], ids=["containerd-2", "containerd-1"])
@pytest.mark.parametrize(
    ("store", "free", "too_small"),
    [
        ("io.containerd.snapshotter.v1", {"images": 40, "data": 500}, "images has 40 GB free"),
        ("io.containerd.snapshotter.v1", {"images": 500, "data": 10}, "data has 10 GB free"),
        ("io.containerd.snapshotter.v1", {"images": 80, "data": 20}, None),
        ("overlay2", {"images": 1, "data": 500}, None),
        ("overlay2", {"images": 500, "data": 80}, "data has 80 GB free"),
    ],
)
def test_the_disks_that_will_fill_are_measured(host, store, free, too_small, quote):
    """The image takes 72 GB, and joining its engine 17 more."""
    for name, size in free.items():
        (host.folder / name).mkdir()
        (host.folder / name / "free").write_text(str(size * GB))
    root = f"root = {quote}{host.folder}/images{quote}"
    (host.folder / "dump").write_text(f"version = 3\n{root}\nstate = '/run/containerd'\n[plugins]\n  root = '/'\n")
    host.program("containerd", 'cat "$STATE/dump"')
    host.program("df", 'if [[ $1 == *source ]]; then echo "$2"; else cat "$3/free"; fi')
    info = f'case $3 in *Root*) echo "$STATE/data" ;; *Driver*) echo "[[driver-type {store}]]" ;; esac'
    host.program("docker", f"[[ $1 != image ]] && {info}")
    done = host.serve(record(split=True))
    assert done.returncode == (78 if too_small else 0) and (too_small or "") in done.stderr, done.stderr


def test_a_pull_that_keeps_failing_starts_nothing(host):
    host.program("docker", "[[ $1 == info ]]")
    done = host.serve()
    assert done.returncode == 1 and "may read from ghcr.io" in done.stderr
    assert len(host.calls("docker pull")) == 6 and not host.calls("docker run")


@pytest.mark.parametrize(
    ("registry", "user", "password"),
    [
        ("us-docker.pkg.dev/project/models", "oauth2accesstoken", "from-the-host"),
        ("team.azurecr.io", "00000000-0000-0000-0000-000000000000", "from-the-registry"),
    ],
)
def test_a_cloud_identity_logs_in_before_each_try_and_leaves_no_trace(host, registry, user, password):
    assert host.serve(record(registry=registry)).returncode == 0
    login = f"docker login --username {user} --password-stdin {registry.partition('/')[0]}"
    assert host.calls("docker login") == [login, login]
    assert (host.folder / "password").read_text() == password
    assert "from-the" not in "".join(host.calls()) and not any((host.folder / "run").iterdir())


def test_ecr_goes_through_amazons_helper(host):
    registry = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
    assert host.serve(record(registry=registry)).returncode == 0
    assert json.loads((host.folder / "config").read_text()) == {"credHelpers": {registry: "ecr-login"}}


def test_a_failed_login_still_lets_a_public_image_be_pulled(host):
    done = host.serve(login_file=str(host.folder / "missing"))
    assert done.returncode == 0 and "the login to ghcr.io (file) failed" in done.stderr
