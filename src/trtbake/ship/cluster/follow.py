"""Watch Jobs until each has ended, and say meanwhile what they wait for and what they print."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtbake.deploy.documents import YamlObject
from trtbake.deploy.pods import INSTANCE_LABEL
from trtbake.errors import TrtbakeError
from trtbake.progress import say, warn
from trtbake.ship.cluster.jobs import CONTAINER
from trtbake.ship.cluster.kubectl import Kubectl

POLL_SECONDS = 2
# A build outlasts an upgrade of the control plane, or a dropped VPN.
MOST_FAILED_POLLS = 60
ENDS = ("Complete", "Failed")


@dataclass(frozen=True)
class Ending:
    job: str
    succeeded: bool
    # The image's reference, or why there is none.
    message: str
    pod: str | None = None


def end_of(job: YamlObject) -> YamlObject | None:
    conditions = job.get("status", {}).get("conditions") or ()
    return next((one for one in conditions if one["type"] in ENDS and one["status"] == "True"), None)


def _state(pod: YamlObject | None) -> YamlObject:
    statuses = (pod or {}).get("status", {}).get("containerStatuses") or ()
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})


def _reason(status: YamlObject) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message", "").strip())))


def _activity(pod: YamlObject | None) -> str:
    if not pod:
        return "has no pod yet; if that lasts, `kubectl describe job` says why"
    if state := _state(pod):
        return f"waits: {_reason(state['waiting'])}" if "waiting" in state else "has started"
    for condition in pod.get("status", {}).get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"waits for a node: {_reason(condition)} (--node-label and --any-node choose other nodes)"
    return "waits for a node"


def _ending(name: str, end: YamlObject, pod: YamlObject | None) -> Ending:
    last = _state(pod).get("terminated", {})
    if end["type"] == "Complete":
        return Ending(name, True, last.get("message", "").strip())
    reason = last.get("message", "").strip() or _reason(last) or _reason(end)
    if last.get("reason") == "OOMKilled":
        reason = "it ran out of memory; raise its request with --patch"
    return Ending(name, False, reason, pod["metadata"]["name"] if pod else None)


def follow(kubectl: Kubectl, names: Sequence[str]) -> Iterator[Ending]:
    said = dict.fromkeys(names, "")
    logs: dict[str, subprocess.Popen[bytes]] = {}
    try:
        while said:
            objects = _poll(kubectl, list(said))
            for name in list(said):
                job, pod = _job_and_pod(objects, name)
                if pod and _state(pod).keys() & {"running", "terminated"} and pod["metadata"]["name"] not in logs:
                    logs[pod["metadata"]["name"]] = _stream_log(kubectl, pod["metadata"]["name"])
                if not job:
                    yield Ending(name, False, "it was deleted")
                elif end := end_of(job):
                    yield _ending(name, end, pod)
                else:
                    if said[name] != (activity := _activity(pod)):
                        say(f"Job {name} {activity}")
                        said[name] = activity
                    continue
                del said[name]
            time.sleep(POLL_SECONDS if said else 0)
    finally:
        for process in logs.values():
            process.terminate()
            process.wait()


def _poll(kubectl: Kubectl, names: Sequence[str]) -> list[YamlObject]:
    arguments = ("jobs,pods", f"--selector={INSTANCE_LABEL} in ({','.join(names)})")
    for failures in range(MOST_FAILED_POLLS):
        try:
            return kubectl.get(*arguments)
        except TrtbakeError as error:
            if not failures:
                warn(f"{error.reason}; trying again")
            time.sleep(POLL_SECONDS)
    return kubectl.get(*arguments)


def _job_and_pod(objects: Sequence[YamlObject], name: str) -> tuple[YamlObject | None, YamlObject | None]:
    """Its newest pod. Those of an earlier Job of the same name may still be on their way out."""
    job = next((one for one in objects if (one["kind"], one["metadata"]["name"]) == ("Job", name)), None)
    own = [
        one
        for one in objects
        if job and any(owner["uid"] == job["metadata"]["uid"] for owner in one["metadata"].get("ownerReferences", ()))
    ]
    return job, max(own, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def _stream_log(kubectl: Kubectl, pod: str) -> "subprocess.Popen[bytes]":
    command = [*kubectl.command, "logs", "--follow", "--prefix", f"--container={CONTAINER}", pod]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2, stderr=subprocess.DEVNULL)
