"""Which certificate authorities a registry may be signed by."""

import os
import ssl
from functools import cached_property
from pathlib import Path
from typing import Any

from requests.adapters import HTTPAdapter

from trtbake.errors import Refused

CONNECTIONS = 16


def certificate_folders(host: str) -> list[Path]:
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    podmans = Path("/etc/containers"), Path.home() / ".config/containers"
    return [root / "certs.d" / host for root in (Path("/etc/docker"), own, *podmans)]


def private_authorities(host: str) -> list[Path]:
    return [file for folder in certificate_folders(host) for file in sorted(folder.glob("*.crt"))]


class TrustingAdapter(HTTPAdapter):
    """Adds the system's store, SSL_CERT_FILE and Docker's and Podman's certs.d to what requests trusts."""

    def __init__(self, host: str) -> None:
        super().__init__(pool_maxsize=CONNECTIONS)
        self.host = host

    @cached_property
    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        clients = [file for folder in certificate_folders(self.host) for file in sorted(folder.glob("*.cert"))]
        for file in (*private_authorities(self.host), *clients):
            try:
                if file in clients:
                    context.load_cert_chain(file, file.with_suffix(".key"))
                else:
                    context.load_verify_locations(file)
            except OSError as error:
                raise Refused(f"{file} can't be used: {error}", "Replace it with a PEM file, or remove it.") from None
        return context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**options, "ssl_context": self.context}
