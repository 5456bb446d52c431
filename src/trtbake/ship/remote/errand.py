"""One command to be done on another machine, and the choice of what it is given."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbake.bake.names import is_name
from trtbake.cache import SHA256, file_digests
from trtbake.diagnostics.commit import origin
from trtbake.errors import Refused, program
from trtbake.failures import TRACEBACK_VARIABLE
from trtbake.image.source import SOURCE_VARIABLE, source_url
from trtbake.oci.connection import PLAIN_HTTP_VARIABLE
from trtbake.oci.folder import PREFIX
from trtbake.oci.retries import ATTEMPTS_VARIABLE
from trtbake.recipe import gpus
from trtbake.recipe.project import resolvers
from trtbake.serve.endpoint import Endpoint
from trtbake.ship.provenance import GITHUB_RUN
from trtbake.ship.remote import secrets
from trtbake.ship.remote.connection import find_ssh
from trtbake.ship.remote.luggage import Luggage
from trtbake.ship.remote.near_side import NearSide
from trtbake.ship.remote.wire import Request

# Those that are about the project. Proxies, pip's settings and folders are each machine's own.
PASSED_ON = ("HF_ENDPOINT", PLAIN_HTTP_VARIABLE, ATTEMPTS_VARIABLE, TRACEBACK_VARIABLE, *GITHUB_RUN)


@dataclass(kw_only=True)
class Errand:
    host: str
    file: Path
    # The entries that it is about. An empty list means all, and None that it needs no catalogue.
    names: Sequence[str] | None = None
    gpu: str | None = None
    # Images that it reads, besides those of the entries.
    images: Sequence[str] = ()
    needs_docker: bool = False
    # Further local files, by their names there.
    files: Mapping[str, Path] = field(default_factory=dict)
    signing_key: str | None = None
    # Where a server is offered on this machine.
    published: Endpoint | None = None
    results: Path | None = None

    def about(self, name_or_image: str) -> "Errand":
        if is_name(self.file, name_or_image):
            self.names = [name_or_image]
        else:
            self.images, self.needs_docker = [name_or_image], True
        return self

    def run(self, arguments: Sequence[str], show: Callable[[str], object] | None = None) -> int:
        """The exit code. What the command prints goes to `show`, or else to standard output."""
        find_ssh(self.host)
        for image in self.images:
            if image.startswith(PREFIX):
                fix = f"Put it in a registry with `{program()} mirror`, and name it there."
                raise Refused(f"{image} is in a folder, which --ssh does not copy", fix)
        luggage = self._luggage()
        files = {**(luggage.files if luggage else {}), **self.files}
        digests = file_digests(dict.fromkeys(files.values(), SHA256), "Hashing the local files")
        recipes = [resolver.recipe for resolver in luggage.chosen] if luggage else []
        variables = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        if recipes:  # The far side has no checkout to learn this from.
            variables[SOURCE_VARIABLE] = source_url(recipes[0]) or ""
        request = Request(
            host=self.host,
            program=program(),
            origin=origin(),
            arguments=[f"--file={self.file.name}", *arguments] if luggage else arguments,
            variables=variables,
            folder=luggage.folder if luggage else ".",
            texts=luggage.texts if luggage else {},
            files={name: (digests[path], path.stat().st_size) for name, path in files.items()},
            lock=luggage.lock_path.name if luggage else None,
            needs_docker=self.needs_docker,
            wants_gpu=self.gpu != gpus.CPU.name and any(one.settings.gpu != (gpus.CPU.name,) for one in recipes),
            serves=self.published is not None,
        )
        return NearSide(
            request=request,
            secrets=self._secrets(luggage),
            files=files,
            luggage=luggage,
            results=self.results,
            ports=self.published.ports if self.published else {},
            show=show or sys.stdout.write,
        ).run()

    def _luggage(self) -> Luggage | None:
        if self.names is None:
            return None
        # Only the far side knows what `auto` is.
        is_auto = (self.gpu or "").strip().lower() == gpus.AUTO
        chosen = resolvers(self.file, self.names, None if is_auto else self.gpu)
        return Luggage.pack(self.file, chosen, past_refusals=not self.names)

    def _secrets(self, luggage: Luggage | None) -> secrets.Secrets:
        from huggingface_hub import get_token

        recipes = [resolver.recipe for resolver in luggage.chosen] if luggage else []
        own = [recipe.repository for recipe in recipes if recipe.registry]
        # A name with no slash is looked for only in Docker's store.
        named = [image for image in self.images if "/" in image]
        return secrets.Secrets(
            hub_token=get_token() if luggage and luggage.needs_hub else None,
            logins=secrets.logins_for([*own, *named, *(luggage.bases if luggage else ())]),
            api_key=self.published.api_key if self.published else None,
            signing_key=self.signing_key,
            signing_password=os.environ.get("COSIGN_PASSWORD") if self.signing_key else None,
        )
