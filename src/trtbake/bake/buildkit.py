"""Build the whole Dockerfile at once with BuildKit, which gets its GPU through CDI."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trtbake.cache import scratch_folder
from trtbake.compiler.executor import SHARED_MEMORY
from trtbake.errors import Refused, TrtbakeError
from trtbake.image import render
from trtbake.image.source import SOURCE_LABEL, source_url
from trtbake.oci.docker import Docker
from trtbake.plan.plan import Plan
from trtbake.recipe.pinning import PinResolver

# Docker's built-in builder can grant the `device` entitlement from this version.
FIRST_ENGINE_WITH_DEVICES = 29
PASSED_ON = ("HF_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE")
PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout", "default-timeout")
USE_DOCKER = "Or leave out --executor: the default compiles in an ordinary container."


def check_gpu_support(docker: Docker) -> None:
    if not docker.has_buildx:
        raise Refused("a GPU in a BuildKit step needs buildx", f"Install buildx 0.22 or later. {USE_DOCKER}")
    if int(docker.version.partition(".")[0]) < FIRST_ENGINE_WITH_DEVICES:
        raise Refused(
            f"Docker {docker.version} can't grant a build step the `device` entitlement",
            f"Upgrade to Docker {FIRST_ENGINE_WITH_DEVICES} or later. {USE_DOCKER}",
        )
    if "nvidia.com/gpu" not in docker.query("info", "--format", "{{json .}}"):
        raise Refused(
            "the daemon has no CDI specification for nvidia.com/gpu",
            f"Run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` on its host. {USE_DOCKER}",
        )


def _secrets() -> Iterator[tuple[str, str]]:
    from huggingface_hub import get_token

    if token := get_token():
        yield "hf_token", token
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    # Environment variables are listed first, and win.
    settings = dict(reversed(re.findall(r"^\S+\.([\w-]+)='(.*)'$", listed, re.MULTILINE)))
    authorities = {*filter(None, (settings.get("cert"), *map(os.environ.get, CA_VARIABLES)))}
    if texts := [Path(path).read_text() for path in sorted(authorities) if Path(path).is_file()]:
        yield "ca_bundle", "\n".join(texts)
    if kept := [key for key in PIP_SETTINGS if key in settings]:
        lines = (f"{key} = {settings[key].replace(chr(92) + 'n', ' ')}\n" for key in kept)
        yield "pip_conf", "[global]\n" + "".join(lines)


def build(plan: Plan, resolver: PinResolver, bases: list[str], reference: str, docker: Docker) -> None:
    target = plan.target
    needs_gpu = target.build_gpus > 0
    if needs_gpu:
        check_gpu_support(docker)
    docker.require_shared_folders()
    settled = replace(resolver, recipe=target.recipe)
    # Secrets go through files that only this user can read: a command line is public.
    with scratch_folder() as scratch, tempfile.TemporaryDirectory() as private:
        context = Path(scratch)
        render.start_context(context)
        file = render.add_to_context(context, settled, render.image_files(settled, bases=bases, with_device=True))
        command = ["buildx", "build", "--load"] if docker.has_buildx else docker.plain_build
        # The host's network, so that a proxy or mirror on its loopback is reached as the host reaches it.
        command += [
            f"--file={file}",
            f"--tag={reference}",
            "--network=host",
            f"--build-arg=GPU={target.gpu.name}",
        ]
        command += ["--allow=device"] if needs_gpu else []
        command += [f"--shm-size={SHARED_MEMORY}"] if target.build_gpus > 1 else []
        command += [f"--label={SOURCE_LABEL}={url}"] if (url := source_url(target.recipe)) else []
        command += [f"--build-arg={name}" for name in PASSED_ON if os.environ.get(name)]
        for name, text in _secrets():
            Path(private, name).write_text(text)
            command.append(f"--secret=id={name},src={private}/{name}")
        failure = TrtbakeError("BuildKit could not build the image", f"Its reason is above. {USE_DOCKER}")
        # Its output is this executor's only log.
        docker.show([*command, str(context)], failure=failure, environment={"DOCKER_BUILDKIT": "1"}, bars=False)
