"""`--ssh` against a real sshd. Only the far side has Docker and the stand-in GPU, and it can't see the project."""

import http.client
import json
import math
import os
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

from integration.shipping.guarded import BASIC, PASSWORD, Guarded
from integration.shipping.proxy import proxying
from lab import tools
from lab.adapters import random_adapter
from lab.daemon import Daemon, write_program
from lab.hub import GOOD_TOKEN, running_hub
from lab.project import DIRECTLY, Project
from lab.services import free_offset, wait_for
from lab.sshd import ALIAS, Machine, far_machine, pip_variables
from lab.tiny_model import CONFIG, tiny_model
from lab.warm_cache import borrow
from standin import gpu
from trtbake.serve.bench import aiperf

pytestmark = pytest.mark.slow

SSH = ("--ssh", ALIAS)
API_KEY, KEY_PASSWORD, OTHER_LOGIN = "a-key-for-this-test", "unlocks the key", "b3RoZXI6bm90IG5lZWRlZA=="
SECRETS = (GOOD_TOKEN, PASSWORD, BASIC)
# While the file `hold` exists, the build step waits. The convert step is over by then.
HOLDING_DOCKER = """#!/bin/sh
case "$*" in *trtllm-build*--checkpoint_dir*) while [ -e {hold} ]; do touch {hold}.reached; sleep 0.1; done ;; esac
exec {docker} "$@"
"""


@dataclass
class Rental:
    machine: Machine
    docker: Daemon
    variables: dict
    laptop: Path
    registry: Guarded
    base: str


def ask_for_the_login(handler):
    handler.headers["X-Forwarded-Proto"] = "https"
    if handler.headers.get("Authorization") == f"Basic {BASIC}":
        return True
    return handler.answer(401, b"{}", {"WWW-Authenticate": 'Basic realm="lab"'})


@pytest.fixture(scope="module")
def rental(current_docker, registry, pushed_standin, shared_cache):
    with tempfile.TemporaryDirectory(prefix="ssh-") as name:
        (folder := Path(name)).joinpath("laptop").mkdir()
        guarded, tls = Guarded(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(guarded.authority, folder / "key.pem")
        with (
            # The shared registry, which has the base already, behind a door that wants a password.
            proxying(lambda: http.client.HTTPConnection(registry), tls) as door,
            far_machine(folder / "far", hidden=folder / "laptop") as machine,
        ):
            door.inject(".", ask_for_the_login, times=math.inf)
            guarded.proxy = door
            # It trusts the registry, and has no login.
            guarded.log_in(machine.home / ".docker", auths={})
            base = pushed_standin().replace(registry, door.address)
            docker = shutil.which("docker", path=current_docker.environment["PATH"])
            write_program(folder / "bin/docker", HOLDING_DOCKER.format(hold=machine.folder / "hold", docker=docker))
            (machine.home / ".bashrc").write_text("printf 'Welcome to your rented machine'\n")
            cosign = tools.conda_forge("crane", "skopeo", "cosign") / "bin"
            variables = {
                **pip_variables(),
                **borrow(shared_cache, machine.home / "cache"),
                "PATH": f"{folder}/bin:{Path(sys.executable).parent}:{current_docker.environment['PATH']}:{cosign}",
                "DOCKER_HOST": current_docker.environment["DOCKER_HOST"],
                "LD_LIBRARY_PATH": current_docker.folder / "driver",
                "TMPDIR": machine.home / "tmp",
            }
            yield Rental(machine, current_docker, variables, folder / "laptop", guarded, base)


@pytest.fixture
def far(rental):
    rental.docker.attach_gpus(gpu.H100)
    rental.machine.set_variables(rental.variables)
    yield rental.machine
    rental.docker.attach_gpus(gpu.H100)
    (rental.machine.folder / "hold").unlink(missing_ok=True)
    shutil.rmtree(rental.machine.home / "cache/remote/jobs", ignore_errors=True)


def new_laptop(rental):
    """Its PATH has nothing but ssh."""
    folder = Path(tempfile.mkdtemp(dir=rental.laptop))
    auths = {rental.registry.address: {"auth": BASIC}, "other.example": {"auth": OTHER_LOGIN}}
    variables = {
        "PATH": str(rental.machine.client_programs),
        "TRTBAKE_CACHE": str(folder / "cache"),
        "HF_HOME": str(folder / "hub"),
        "HF_TOKEN": GOOD_TOKEN,
        "DOCKER_CONFIG": rental.registry.log_in(folder / "docker", auths=auths),
    }
    (folder / "project").mkdir()
    return Project(folder / "project", variables)


@pytest.fixture
def laptop(rental, far):
    return new_laptop(rental)


@pytest.fixture(scope="module")
def tuned(rental):
    """A project whose model, calibration text and template are local files, two of them outside its folder."""
    project = new_laptop(rental)
    model = tiny_model(project.folder.parent / "fine tune", says="pong", _name_or_path="ssh")
    (model / "optimizer.pt").write_text("a file that no build reads")
    (project.folder.parent / "samples.txt").write_text("Some text.\nMore text.\n")
    (project.folder / "chat.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    entry = {"source": model, "calibration": "../samples.txt", "chat_template": "chat.jinja", "quantization": "fp8"}
    return project.write({"tuned": {**entry, "base_image": rental.base, "max_batch_size": 4}})


@contextmanager
def started(project, *arguments, **variables):
    with project.start(*arguments, *SSH, **variables) as process:
        try:
            yield process
        finally:
            process.kill()


def memory_files(far):
    """What the far side's processes keep in place of files with secrets."""
    links = (link for pid in far.processes() for link in Path(f"/proc/{pid}/fd").glob("*"))
    return "".join(link.read_text() for link in links if "memfd:trtbake" in os.path.realpath(link))


def assert_nothing_is_left(far, *secrets):
    wait_for(lambda: not far.processes(), far.processes)
    assert not far.places_of(*SECRETS, *secrets)
    assert not list(far.home.glob("cache/remote/jobs/*"))


def test_a_push_outlives_its_connection_and_leaves_no_secret(rental, far, laptop):
    with running_hub() as hub:
        commit = hub.publish("org/gated", tiny_model(laptop.folder.parent / "gated", says="pong", _name_or_path="cut"))
        hub.gated.add("org/gated")
        entry = {"source": "org/gated", "base_image": rental.base, "max_batch_size": 4}
        entry["checks"] = [{"prompt": "ping", "contains": "pong"}]
        laptop.write({"m": entry, "other": entry}, registry=f"{rental.registry.address}/rented")
        laptop.environment |= {"HF_ENDPOINT": hub.url, "COSIGN_PASSWORD": KEY_PASSWORD}
        cosign = tools.conda_forge("crane", "skopeo", "cosign") / "bin/cosign"
        subprocess.run([cosign, "generate-key-pair"], cwd=laptop.folder, env=laptop.environment, check=True)
        command = ("build", "m", "--push", "--tag", "v1", "--sign-key", "cosign.key")
        (hold := far.folder / "hold").touch()
        with started(laptop, *command) as first:
            assert any("Running the build step" in line for line in first.stderr)
            wait_for(hold.with_suffix(".reached").exists, "the build step")
            os.kill(far.client_pid(), signal.SIGKILL)
            out, err = first.communicate()
        assert (first.returncode, out) == (1, "") and "Run the same command again" in err, err
        assert not far.places_of(*SECRETS)
        held = memory_files(far)
        assert GOOD_TOKEN in held and BASIC in held and OTHER_LOGIN not in held

        with started(laptop, *command) as second:
            assert "Following the same command, which still runs" in second.stderr.readline()
            laptop.run("lock", "other")
            hold.unlink()
            err, out = second.stderr.read(), second.stdout.read()
            assert second.wait() == 0, err
    assert [err.count(f"Running the {step} step ...") for step in ("convert", "build")] == [1, 1]
    assert "Reusing" not in err and "Signing" in err
    (reference,) = out.splitlines()
    assert reference.startswith(f"{rental.registry.address}/rented/m:25.08-h100-sxm-80gb-")
    assert laptop.lock["models"]["m"] == laptop.lock["models"]["other"]
    assert laptop.lock["models"]["m"]["model"]["commit"] == commit
    # This machine comes to the same name from the lock.
    assert reference in laptop.run("inspect", "m", "--gpu", "h100", "--json").stdout
    # The far side's Docker pulls it with this machine's login.
    report = laptop.run("verify", f"{rental.registry.address}/rented/m:v1", "--only", "ready", "--json", *SSH).stdout
    assert '"passed"' in json.dumps(json.loads(report))
    assert_nothing_is_left(far, KEY_PASSWORD, (laptop.folder / "cosign.key").read_text().splitlines()[1])


def test_run_answers_from_local_files_and_copies_only_what_differs(far, tuned):
    tuned.build("tuned", DIRECTLY, *SSH)
    assert not far.places_of("a file that no build reads")
    pins = tuned.lock["models"]["tuned"]
    assert pins["model"]["source"] == str(tuned.folder.parent / "fine tune")
    assert pins["calibration"]["source"] == "../samples.txt"

    with (tuned.folder / "chat.jinja").open("a") as template:
        template.write("!")
    weights = pins["model"]["files"]["model.safetensors"]["digest"].partition(":")[2]
    copy = far.home / "cache/remote/files" / weights / "content"
    # As a copy that broke off leaves it.
    os.truncate(copy.rename(copy.with_name("part")), 1000)
    again = tuned.run("build", "tuned", "--locked", DIRECTLY, *SSH).stderr
    assert "Copying 2 of 7 local files" in again and "Running the" not in again
    assert copy.read_bytes() == (tuned.folder.parent / "fine tune/model.safetensors").read_bytes()

    done = tuned.run("run", "tuned", "--prompt", "--it's $HOME", *SSH)
    assert done.stdout == "pong\n" and "Copying" not in done.stderr
    assert_nothing_is_left(far)


@pytest.mark.parametrize("ending", ["Ctrl-C", "cut"])
def test_a_server_is_forwarded_and_ends_with_its_user(rental, far, tuned, ending):
    offset, before = free_offset(), rental.docker.containers()
    with started(tuned, "run", "tuned", "--port-offset", offset, TRTBAKE_API_KEY=API_KEY) as process:
        urls = [process.stdout.readline().strip() for _ in range(2)]
        assert urls == [f"http://127.0.0.1:{8000 + offset}", f"http://127.0.0.1:{9000 + offset}/v1"], (
            process.stderr.read()
        )
        replies = [
            requests.get(f"{urls[1]}/models", headers=headers, timeout=60).status_code
            for headers in ({}, {"Authorization": f"Bearer {API_KEY}"})
        ]
        assert replies == [401, 200]
        # A model in a folder needs no token.
        assert GOOD_TOKEN not in memory_files(far)
        if ending == "cut":
            os.kill(far.client_pid(), signal.SIGKILL)
        else:
            for pid in (far.client_pid(), process.pid):
                os.kill(pid, signal.SIGINT)
        err = process.communicate()[1]
    assert process.returncode == (1 if ending == "cut" else 0), err
    wait_for(lambda: not far.processes(), far.processes)
    assert rental.docker.containers() <= before
    assert not far.places_of(API_KEY, *SECRETS)


@pytest.fixture
def far_aiperf(far, shared_cache, monkeypatch):
    """AIPerf is large, so it is installed once for all tests."""
    monkeypatch.setenv("TRTBAKE_CACHE", str(shared_cache))
    installed = aiperf.installed().parents[1]
    with suppress(FileExistsError):
        (far.home / "cache/libraries" / installed.name).symlink_to(installed)


def test_the_results_of_bench_come_back(far_aiperf, tuned):
    shape = ("--input-tokens", 20, "--output-tokens", 2, "--concurrency", 1, "--requests", 2)
    done = tuned.run("bench", "tuned", *shape, "--output", "out", *SSH)
    assert "H100" in json.loads((tuned.folder / "out/result.json").read_text())["hardware"]
    assert "The page is out/index.html" in done.stderr and (tuned.folder / "out/index.html").exists()
    assert done.stdout.splitlines()[1].split()[:2] == ["1", "2"]


def test_a_base_its_adapters_and_the_prompts_go_along(rental, far_aiperf, laptop):
    outside = laptop.folder.parent
    merged, served = (random_adapter(outside / name, CONFIG, seed=seed) for seed, name in enumerate("ab"))
    entry = {"source": merged, "base_model": tiny_model(outside / "base"), "adapters": {"billing": served}}
    laptop.write({"m": entry | {"base_image": rental.base, "max_batch_size": 4}})
    (outside / "prompts.csv").write_text("prompt\nOne\nTwo\nThree\n")
    load = ("--prompts", "../prompts.csv", "--output-tokens", 16, "--concurrency", 1, "--requests", 2)
    laptop.run("bench", "m", "--adapter", "billing", *load, "--output", "out", *SSH)
    result = json.loads((laptop.folder / "out/result.json").read_text())
    assert result["adapter"] == "billing" and result["levels"][0]["prompts"]
    pins = laptop.lock["models"]["m"]["other_models"]
    sources = {"base_model": str(entry["base_model"]), "adapters.billing": str(served)}
    assert {key: pin["source"] for key, pin in pins.items()} == sources


def test_a_failure_brings_back_its_report_and_the_lock(rental, far, laptop):
    with running_hub() as hub:
        hub.publish("org/bad", tiny_model(laptop.folder / "bad", standin_faults={"convert": "the tool's own words"}))
        laptop.write({"m": {"source": "org/bad", "base_image": rental.base}})
        err = laptop.run("build", "m", *SSH, expect=1, HF_ENDPOINT=hub.url).stderr
    assert err.count("To report this") == 1
    report = Path(err.split()[-1])
    assert report.is_relative_to(laptop.environment["TRTBAKE_CACHE"])
    assert "stand-in fault: the tool's own words" in report.read_text()
    assert laptop.run("report").stdout.strip() == str(report)
    assert laptop.lock["models"]["m"]["images"]
    assert_nothing_is_left(far)


def test_what_the_far_side_lacks_is_named(rental, far, laptop, tmp_path):
    def checks(destination=ALIAS, expect=0):
        printed = laptop.run("doctor", "--json", "--ssh", destination, expect=expect)
        return {check["name"]: check for check in json.loads(printed.stdout)["checks"]}, printed.stderr

    tiny_model(laptop.folder / "tiny", _name_or_path="no GPU")
    laptop.write({"m": {"source": "./tiny", "gpu": "h100", "base_image": rental.base}})
    found, _ = checks("renter@127.0.0.1")
    assert "h100-sxm-80gb" in found["gpu"]["detail"] and found["docker"]["status"] == "ok"
    assert "1 models" in found["catalogue"]["detail"] and "a token is set" in found["hub"]["detail"]
    found, err = checks("stranger", expect=1)
    assert "could not connect" in found["ssh"]["detail"] and "Host key verification failed" in err

    rental.docker.attach_gpus()
    err = laptop.run("build", "m", *SSH, expect=2).stderr
    assert f"{ALIAS} shows no GPU" in err and "compiling needs a GPU" in err

    write_program(tmp_path / "bin/python3", "#!/bin/sh\nexit 1\n")
    (tmp_path / "bin/sh").symlink_to("/bin/sh")
    far.set_variables(rental.variables | {"PATH": tmp_path / "bin"})
    assert f"{ALIAS} has no Python 3.11" in laptop.run("build", "m", *SSH, expect=2).stderr
    (tmp_path / "bin/python3.11").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (tmp_path / "bin/python3.11").chmod(0o755)
    assert f"{ALIAS} has no Docker" in laptop.run("build", "m", *SSH, expect=2).stderr
