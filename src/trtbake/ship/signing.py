"""Sign an image's digest with cosign."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trtbake import progress
from trtbake.errors import Refused, TrtbakeError
from trtbake.oci import trust
from trtbake.oci.logins import as_docker_config
from trtbake.oci.mirror import signature_list
from trtbake.oci.refusals import Refusal
from trtbake.oci.repository import Repository
from trtbake.oci.store import referrers_tag


@dataclass(frozen=True)
class Signer:
    program: str
    # A file or a KMS address. Without one, cosign gets a certificate from Sigstore's public services.
    key: str | None

    @classmethod
    def find(cls, key: str | None) -> "Signer":
        if not (program := shutil.which("cosign")):
            raise Refused("signing needs cosign, which is not on the PATH", "Install cosign 2 or later.")
        if key and "://" not in key and not Path(key).is_file():
            raise Refused(f"there is no signing key {key}", "Make one with `cosign generate-key-pair`.")
        return cls(program, key)

    @cached_property
    def _is_second(self) -> bool:
        printed = subprocess.run([self.program, "version"], capture_output=True, text=True)
        return bool(re.search(r"GitVersion:\s*v?2\.", printed.stdout + printed.stderr))

    def _key_flags(self) -> list[str]:
        if not self.key:
            return []
        # From version 3, cosign fetches a list of public services unless it is told to use the older format.
        offline = [] if self._is_second else ["--use-signing-config=false", "--new-bundle-format=false"]
        return [f"--key={self.key}", "--tlog-upload=false", *offline]

    def sign(self, repository: Repository, digest: str) -> None:
        if self.key or self._is_second:
            _start_list_if_hidden(repository, f"{referrers_tag(digest)}.sig")
        command = [self.program, "sign", "--yes", *self._key_flags()]
        command += ["--allow-http-registry"] if repository.connection.root.startswith("http:") else []
        with progress.step(f"Signing {repository.address(digest)}"), tempfile.TemporaryDirectory() as folder:
            # Copies, since the list in SSL_CERT_DIR can't hold a folder that is named after a host and its port.
            for number, file in enumerate(trust.private_authorities(repository.host)):
                shutil.copyfile(file, Path(folder, f"{number}.crt"))
            variables = {"SSL_CERT_DIR": f"{folder}:{os.environ.get('SSL_CERT_DIR', '/etc/ssl/certs')}"}
            # cosign passes over Podman's files where Docker has one, and knows no login for a namespace.
            if (login := repository.connection.authorizer.login()) and login.file.program != "docker":
                (logins := Path(folder, "logins")).mkdir()
                (logins / "config.json").write_text(json.dumps(as_docker_config(login, repository.host)))
                variables["DOCKER_CONFIG"] = str(logins)
            if subprocess.call([*command, repository.address(digest)], stdout=2, env=os.environ | variables):
                raise TrtbakeError(
                    "cosign could not sign the image, so no tag was moved",
                    "Its reason is above. COSIGN_PASSWORD unlocks a key. The layers need not be sent again.",
                )


def _start_list_if_hidden(repository: Repository, tag: str) -> None:
    """cosign's older format adds to the signatures under a tag, and takes only a 404 to mean that there are none."""
    try:
        repository.manifest(tag)
    except Refusal as refusal:
        if refusal.hides and not repository.withholds(tag, refusal):
            repository.put_manifest(signature_list(repository, []), tag)
