"""Run a finished image with testcontainers, on one of the tests' daemons."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import requests
from docker.types import DeviceRequest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from lab.services import PORTS, wait_for

# Its clean-up container would have to be pulled. The daemon's own fixture removes what is left.
testcontainers_config.ryuk_disabled = True


@dataclass
class Served:
    # The Docker SDK's container.
    container: object

    def address(self, port):
        self.container.reload()
        return f"127.0.0.1:{self.container.ports[f'{port}/tcp'][0]['HostPort']}"

    def url(self, port):
        return f"http://{self.address(port)}"

    def logs(self):
        return self.container.logs().decode(errors="replace")

    def wait_until_ready(self, seconds=300):
        def ready():
            self.container.reload()
            assert self.container.status != "exited", self.logs()[-6000:]
            return requests.get(f"{self.url(9000)}/health/ready", timeout=10).ok

        wait_for(ready, lambda: f"the server:\n{self.logs()[-6000:]}", seconds)


@contextmanager
def started(daemon, image, *, gpus=False, env=None, command=None, wait=True, **options):
    """`options` are those of the Docker SDK's `run`. Ports are published on loopback."""
    if gpus:
        env = {**(env or {}), **daemon.mark}
        options["device_requests"] = [DeviceRequest(count=-1, capabilities=[["gpu"]])]
    with mock.patch.dict(os.environ, daemon.environment):
        container = DockerContainer(image, env=env, command=command).with_kwargs(**options)
        if options.get("network_mode") != "none":
            container.ports = {f"{port}/tcp": ("127.0.0.1", None) for port in PORTS}
        container.start()
    try:
        served = Served(container.get_wrapped_container())
        if wait:
            served.wait_until_ready()
        yield served
    finally:
        container.stop()
