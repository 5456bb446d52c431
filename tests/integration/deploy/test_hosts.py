"""`docker run`, Compose and cloud-init."""

import os
import sys

import pytest
import requests

from integration.deploy.host import check, write_files, write_programs
from integration.deploy.node import Container
from lab import scenarios, tools
from lab.services import free_offset, free_port
from unit.deploy.records import documents, record, text_for
from unit.deploy.test_environment import AWKWARD

# The programs of a host that has nothing yet. Installing a package makes its program appear.
BARE_HOST = {
    "apt-get": """
        [[ $* == *docker.io* ]] && cp /stubs/later/docker /stubs/bin/
        [[ $* == *nvidia-container-toolkit* ]] && cp /stubs/later/nvidia-ctk /stubs/bin/
        true""",
    "apt-cache": "",
    "systemctl": "",
    "curl": """
        [[ $* == *gpgkey ]] && echo key >/usr/share/keyrings/nvidia-container-toolkit.asc && exit
        echo 'deb https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH) /'""",
}
INSTALLED_LATER = {"docker": "cat /tmp/runtimes 2>/dev/null; true", "nvidia-ctk": "echo nvidia >/tmp/runtimes"}


def test_cloud_init_shellcheck_and_systemd_accept_the_user_data(tmp_path):
    files = {"api_key_file": "/etc/key", "login_file": "/etc/login", "env_file": "/etc/secrets"}
    text = text_for("cloud-init", record(split=True), env=("NOTE=two\nlines",), **files)
    (tmp_path / "user-data").write_text(text)
    needs = ("python3-yaml", "python3-requests", "python3-jsonschema", "python3-jsonpatch", "python3-configobj")
    root = tools.debian("bookworm", "cloud-init", *needs, "python3-oauthlib", "python3-serial", "python3-six")
    # Last on the path, so that it gives only what the tests' own environment lacks.
    code = f"import sys; sys.path.append('{root}/usr/lib/python3/dist-packages'); "
    code += "from cloudinit.cmd.main import main; sys.exit(main())"
    assert "Valid" in check(sys.executable, "-c", code, "schema", "--config-file", tmp_path / "user-data")

    script, unit = write_files(text, tmp_path)
    check("shellcheck", script)
    check("shellcheck", "--shell=bash", "--exclude=SC2034", script.with_name("settings"))

    root = tools.debian("bookworm", "systemd", dependencies=True)
    unit.write_text(unit.read_text().replace("=/usr/local/", f"={tmp_path}/usr/local/"))
    libraries = [*root.glob("usr/lib/*/systemd"), *root.glob("usr/lib/*-gnu"), *root.glob("lib/*-gnu")]
    (loader,) = root.glob("lib/*-gnu/ld-linux*")
    analyze = [loader, "--library-path", os.pathsep.join(map(str, libraries)), root / "usr/bin/systemd-analyze"]
    units = {"SYSTEMD_UNIT_PATH": f"{unit.parent}:{root}/lib/systemd/system"}
    assert not check(*analyze, "verify", "--man=no", "--recursive-errors=no", unit, env=units)


def test_installing_adds_what_is_missing_and_nothing_the_second_time(docker, standin, tmp_path):
    text = text_for("cloud-init", name="tiny")
    write_files(text, tmp_path / "root")
    for folder, bodies in (("bin", BARE_HOST), ("later", INSTALLED_LATER)):
        recorded = {name: f'echo "{name} $*" >>/tmp/calls\n{body}' for name, body in bodies.items()}
        write_programs(tmp_path / "stubs" / folder, recorded)
    (install,) = (" ".join(command) for command in documents(text)[0]["runcmd"])
    steps = f"""
        export PATH=/stubs/bin:$PATH
        mkdir -p /usr/share/keyrings /etc/apt/sources.list.d
        {install} && echo again >>/tmp/calls && {install} && cat /etc/apt/sources.list.d/* /tmp/calls"""
    mounts = (f"--volume={tmp_path}/stubs:/stubs", f"--volume={tmp_path}/root/usr/local/lib:/usr/local/lib")
    output = docker("run", "--rm", "--network=none", *mounts, "--entrypoint=bash", standin(), "-c", steps)
    first, second = output.split("again\n")
    assert "deb [signed-by=/usr/share/keyrings/nvidia-container-toolkit.asc] https://nvidia.github.io/" in first
    for call in ("install docker.io", "install nvidia-container-toolkit", "restart docker", "enable trtbake-tiny"):
        assert call in first
    assert not any(word in second for word in ("apt-get", "curl", "nvidia-ctk", "restart"))


@pytest.mark.slow
def test_compose_serves_the_cpu_image(project, cpu_image, docker, tmp_path):
    (key := tmp_path / "the $key").write_text("right-key")
    (secrets := tmp_path / "the $secrets").write_text("SOME_TOKEN=from-the-file\n")
    options = ("--port-offset", free_offset(), "--api-key-file", key, "--env-file", secrets, "--env", f"NOTE={AWKWARD}")
    (tmp_path / "compose.yaml").write_text(project.run("deploy", cpu_image, "--to", "compose", *options).stdout)
    program = tools.conda_forge("docker-compose") / "bin/docker-compose"

    def compose(*arguments, **options):
        return check(program, "--project-name=lab", *arguments, cwd=tmp_path, env=docker.environment, **options)

    compose("--file=-", "config", input=text_for("compose", record(ranks=2, split=True)))
    # The daemon's own bridge, as a new network would take an address range of the host's.
    (tmp_path / "compose.override.yaml").write_text("services: {smollm2-cpu: {network_mode: bridge}}")
    try:
        compose("up", "--wait")
        server = Container(docker, "lab-smollm2-cpu-1")
        assert {f"NOTE={AWKWARD}", "SOME_TOKEN=from-the-file"} <= set(server.details["Config"]["Env"])
        prompt, answer = next(iter(scenarios.RECORDED["smollm2"].items()))
        url, key = f"{server.url(9000)}/v2/models/ensemble/generate", {"Authorization": "Bearer right-key"}
        assert requests.post(url, json=scenarios.tutorial_request(prompt), headers=key).json()["text_output"] == answer
    finally:
        compose("down", "--volumes")


@pytest.mark.parametrize("image", ["foreign", "unreachable"])
def test_an_image_that_cant_be_read_prints_nothing(project, standin, image):
    name, status, message = {
        "foreign": (standin(), 2, "was not built by trtbake"),
        "unreachable": (f"127.0.0.1:{free_port()}/model:latest", 1, "can't reach"),
    }[image]
    done = project.run("deploy", name, "--to", "kubernetes", expect=status)
    assert message in done.stderr and not done.stdout
