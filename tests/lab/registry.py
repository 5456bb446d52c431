"""Debian's docker-registry on loopback."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import requests

from lab import tools
from lab.services import free_port, service


@contextmanager
def plain_registry(folder):
    """Yields its address, as HOST:PORT."""
    program = tools.debian("bookworm", "docker-registry") / "usr/bin/docker-registry"
    address = f"127.0.0.1:{free_port()}"
    storage = {"filesystem": {"rootdirectory": str(folder)}, "delete": {"enabled": True}}
    settings = {"version": "0.1", "http": {"addr": address}, "storage": storage}
    (folder / "config.yml").write_text(json.dumps(settings))
    with service(
        [program, "serve", folder / "config.yml"], folder / "log", lambda: requests.get(f"http://{address}/v2/").ok
    ):
        yield address


@contextmanager
def temporary_registry():
    with tempfile.TemporaryDirectory(prefix="registry-") as folder, plain_registry(Path(folder)) as address:
        yield address
