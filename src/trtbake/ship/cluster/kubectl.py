"""The user's own kubectl, so that every way of logging in to a cluster works as it does for them."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from trtbake.deploy.documents import YamlObject
from trtbake.errors import Refused, TrtbakeError, nearest_or_all

PRINT_INSTEAD = "--print-jobs prints the Jobs and needs no cluster."


@dataclass(frozen=True)
class Kubectl:
    command: Sequence[str]
    context: str

    @classmethod
    def connect(cls, context: str | None, namespace: str | None) -> "Kubectl":
        """The context is fixed now, so that switching to another during a long build changes nothing."""
        if not (program := shutil.which("kubectl")):
            raise Refused("kubectl is not installed", f"Install it. {PRINT_INSTEAD}")
        done = subprocess.run([program, "config", "view", "--output=json"], capture_output=True, text=True)
        if done.returncode:
            raise Refused(f"kubectl can't read its configuration: {_reason(done.stderr)}", "Check KUBECONFIG.")
        config = json.loads(done.stdout)
        known = [one["name"] for one in config.get("contexts") or ()]
        if not known:
            raise Refused("kubectl has no context", f"Log in to a cluster, or set KUBECONFIG. {PRINT_INSTEAD}")
        if not (context := context or config.get("current-context")):
            raise Refused("kubectl has no current context", f"Give --kube-context one of: {', '.join(known)}.")
        if context not in known:
            raise Refused(f"kubectl has no context named `{context}`", nearest_or_all(context, known))
        return cls([program, f"--context={context}", *([f"--namespace={namespace}"] if namespace else [])], context)

    def run(self, *arguments: str, objects: Sequence[YamlObject] = ()) -> str:
        given = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}) if objects else ""
        command = [*self.command, "--request-timeout=60s", *arguments, *(["--filename=-"] if objects else [])]
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        if done.returncode:
            raise TrtbakeError(
                f"`kubectl {arguments[0]}` failed in the context {self.context}: {_reason(done.stderr)}",
                "Check that the cluster answers, and that you may manage Jobs and ConfigMaps, and read Pods, "
                "in this namespace.",
            )
        return done.stdout

    def get(self, *arguments: str) -> list[YamlObject]:
        found = json.loads(self.run("get", *arguments, "--ignore-not-found", "--output=json") or '{"items": []}')
        return list(found.get("items", [found]))

    def apply(self, objects: Sequence[YamlObject], *flags: str) -> None:
        """On the server: kubectl's own way copies each object into an annotation, which is too small for ours."""
        self.run("apply", "--server-side", "--field-manager=trtbake", "--validate=strict", *flags, objects=objects)


def _reason(output: str) -> str:
    """Without the log lines that kubectl puts before it."""
    lines = [line for line in output.strip().splitlines() if not (line[:1] in "EWI" and line[1:5].isdigit())]
    return " ".join(dict.fromkeys(lines or output.splitlines()[-1:]))[:1000]
