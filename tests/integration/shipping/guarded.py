"""A real registry with TLS from a private authority and token logins, behind the proxy."""

import base64
import datetime
import http.client
import ipaddress
import json
import shutil
import ssl
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qs, urlsplit

import jwt
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from integration.shipping.proxy import proxying
from lab import tools
from lab.services import free_port, service

USER, PASSWORD, IDENTITY_TOKEN = "builder", "correct horse", "a-refresh-token"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
SERVICE = "guarded"


def _certificate(folder):
    """One self-signed certificate is the authority, the server's, and the tokens' signer."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=trtbake tests"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "ca.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return key, base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()


class Guarded:
    def __init__(self, folder):
        self.folder, self.port, self.running = folder, free_port(), ExitStack()
        self.authority = folder / "ca.crt"
        self.key, self.chain = _certificate(folder)
        # What tokens say of their own life, and how many are to be expired already.
        self.token_seconds, self.expired_tokens = 300, 0
        self.proxy = None

    @property
    def address(self):
        return self.proxy.address

    def start(self):
        tokens = {"realm": f"https://{self.address}/token", "service": SERVICE, "issuer": SERVICE}
        tls = {"certificate": str(self.authority), "key": str(self.folder / "key.pem")}
        settings = {
            "version": "0.1",
            "http": {"addr": f"127.0.0.1:{self.port}", "tls": tls},
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}, "delete": {"enabled": True}},
            "auth": {"token": {**tokens, "rootcertbundle": str(self.authority)}},
        }
        (self.folder / "config.yml").write_text(json.dumps(settings))
        program = tools.debian("bookworm", "docker-registry") / "usr/bin/docker-registry"

        def answers():
            return requests.get(f"https://127.0.0.1:{self.port}/v2/", verify=self.authority).status_code == 401

        command = [program, "serve", self.folder / "config.yml"]
        self.running.enter_context(service(command, self.folder / "log", answers))

    def stop(self):
        self.running.close()

    def grant(self, handler):
        fields = parse_qs(urlsplit(handler.path).query) | parse_qs(b"".join(handler.body()).decode())
        is_known = handler.headers.get("Authorization") == f"Basic {BASIC}"
        is_known |= fields.get("refresh_token") == [IDENTITY_TOKEN] or fields.get("password") == [PASSWORD]
        if not is_known:
            return handler.answer(401, b"{}")
        scopes = (scope.split(":") for scope in " ".join(fields.get("scope", ())).split())
        access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in scopes]
        issued = int(time.time()) - (3600 if self.expired_tokens else 0)
        self.expired_tokens = max(self.expired_tokens - 1, 0)
        claims = {"iss": SERVICE, "aud": SERVICE, "sub": USER, "nbf": issued, "exp": issued + 300, "access": access}
        token = jwt.encode(claims, self.key, "ES256", {"x5c": [self.chain]})
        answer = {"token": token, "access_token": token, "expires_in": self.token_seconds}
        return handler.answer(200, json.dumps(answer).encode(), {"Content-Type": "application/json"})

    def log_in(self, folder, **config):
        """Make `folder` a DOCKER_CONFIG that has the login and trusts the authority."""
        (folder / "certs.d" / self.address).mkdir(parents=True, exist_ok=True)
        shutil.copy(self.authority, folder / "certs.d" / self.address)
        (folder / "config.json").write_text(json.dumps({"auths": {self.address: {"auth": BASIC}}, **config}))
        return str(folder)


@contextmanager
def guarded_registry(folder):
    registry = Guarded(folder)
    client, server = ssl.create_default_context(cafile=registry.authority), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(registry.authority, folder / "key.pem")
    with proxying(lambda: http.client.HTTPSConnection("127.0.0.1", registry.port, context=client), server) as proxy:
        registry.proxy = proxy
        proxy.routes["/token"] = registry.grant
        with registry.running:
            registry.start()
            yield registry
