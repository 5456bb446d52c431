"""`build --executor kubernetes`."""

import textwrap
from collections.abc import Callable, Mapping, Sequence

from trtbake.deploy.documents import YamlObject, yaml_text
from trtbake.deploy.patch import patched
from trtbake.deploy.placement import Placement
from trtbake.diagnostics.journal import journal
from trtbake.errors import Refused, TrtbakeError, program
from trtbake.failures import record_failure
from trtbake.plan.notes import note_plan
from trtbake.plan.plan import Plan
from trtbake.progress import say, warn
from trtbake.recipe.pinning import PinResolver
from trtbake.ship.cluster import jobs
from trtbake.ship.cluster.choices import ClusterChoices
from trtbake.ship.cluster.follow import Ending, end_of, follow
from trtbake.ship.cluster.kubectl import Kubectl


def build_in_cluster(
    plans: Sequence[tuple[Plan, PinResolver]],
    choices: ClusterChoices,
    *,
    arguments: Sequence[str] = (),
    without_job: Sequence[Plan] = (),
    once_accepted: Callable[[], None] = lambda: None,
) -> None:
    """Print each image's reference as its Job ends, or print the Jobs. One that fails does not stop the others.

    The resolvers must write the lock. `arguments` are further options for the `build` inside each Job.
    `once_accepted` is called when nothing can be refused any more, before the long wait.
    """
    choices.check()
    kubectl = None if choices.print_jobs else Kubectl.connect(choices.kube_context, choices.namespace)
    placement = Placement.parse(choices.node_label, [plan.target.gpu for plan, _ in plans], any_node=choices.any_node)
    wanted = [(plan, resolver) for plan, resolver in plans if plan not in without_job]
    made = [(plan, jobs.objects_for(plan, resolver, choices, placement, arguments)) for plan, resolver in wanted]
    objects = [one for _, own in made for one in own]
    objects = patched(objects, choices.patch) if choices.patch and objects else objects
    if not kubectl:
        print(yaml_text(objects), end="")
        say("Start them with `kubectl apply --server-side -f -`. A plain `apply` can't take ConfigMaps this large.")
    elif objects:
        _require_named_objects(kubectl, choices)
        names = _submit(kubectl, objects)
        once_accepted()
        _report(kubectl, names, {one["metadata"]["name"]: plan for plan, own in made for one in own})
    else:
        once_accepted()


def _require_named_objects(kubectl: Kubectl, choices: ClusterChoices) -> None:
    """Without one of these, a Job would be accepted and then wait for a day."""
    named = [
        ("secret", choices.registry_secret),
        ("secret", choices.env_secret),
        ("persistentvolumeclaim", choices.claimed.claim if choices.claimed else None),
    ]
    for kind, name in named:
        try:
            missing = name and not kubectl.run("get", kind, name, "--ignore-not-found", "--output=name").strip()
        except TrtbakeError:
            continue  # Many who may start Jobs may not read secrets.
        if missing:
            fix = "Create it in the Jobs' namespace, or give --namespace."
            raise Refused(f"the context {kubectl.context} has no {kind} named `{name}`", fix)


def _submit(kubectl: Kubectl, objects: Sequence[YamlObject]) -> list[str]:
    """The names of the Jobs. The server checks all objects before any is made."""
    names = [one["metadata"]["name"] for one in objects if one["kind"] == "Job"]
    kubectl.apply(objects, "--dry-run=server")
    present = kubectl.get("jobs", *names)
    if ended := [job["metadata"]["name"] for job in present if end_of(job)]:
        # The ConfigMaps too, or the collection of the old Job's would take the new one's away.
        kubectl.run("delete", "jobs,configmaps", *ended, "--ignore-not-found")
    try:
        kubectl.apply(objects)
    except TrtbakeError:
        running = {job["metadata"]["name"] for job in present if not end_of(job)}
        if new := [name for name in names if name not in running]:
            kubectl.run("delete", "jobs,configmaps", *new, "--ignore-not-found")
        raise
    _tie_config_maps_to_jobs(kubectl, objects, names)
    return names


def _tie_config_maps_to_jobs(kubectl: Kubectl, objects: Sequence[YamlObject], names: Sequence[str]) -> None:
    """Then each goes away with its Job."""
    owners = {
        job["metadata"]["name"]: {"apiVersion": "batch/v1", "kind": "Job", "uid": job["metadata"]["uid"]}
        for job in kubectl.get("jobs", *names)
    }
    kubectl.apply(
        [
            one | {"metadata": one["metadata"] | {"ownerReferences": [owners[name] | {"name": name}]}}
            for one in objects
            if one["kind"] == "ConfigMap" and (name := one["metadata"]["name"]) in owners
        ]
    )


def _record(kubectl: Kubectl, ending: Ending, plan: Plan | None) -> None:
    """The Job's log ends with a report of its own, about the node and the probe."""
    if plan:  # A patch may have renamed the Job.
        note_plan(plan)
    try:
        log = kubectl.run("logs", f"--container={jobs.CONTAINER}", ending.pod) if ending.pod else "Its pod is gone."
    except TrtbakeError as error:
        log = error.reason
    journal.keep("job", log, shown=True)
    record_failure(f"Job {ending.job} failed: {ending.message}")
    journal.entry = ""


def _report(kubectl: Kubectl, names: Sequence[str], plans: Mapping[str, Plan]) -> None:
    say(f"Following the Jobs in {kubectl.context}. They outlive this command, and running it again finds them.")
    failed: list[Ending] = []
    for ending in follow(kubectl, names):
        say(f"Job {ending.job} {'is done' if ending.succeeded else 'failed'}")
        if not ending.succeeded:
            failed.append(ending)
            _record(kubectl, ending, plans.get(ending.job))
        elif ending.message:
            print(ending.message, flush=True)
        else:
            warn(
                f"the pod of {ending.job} is gone, and its image's name with it; `{program()} inspect NAME` gives that"
            )
    if failed:
        details = "".join(f"\n  {one.job}:\n{textwrap.indent(one.message, '    ')}" for one in failed)
        raise TrtbakeError(
            f"{len(failed)} of {len(names)} Jobs failed:{details}",
            f"`kubectl logs job/{failed[0].job}` has its whole log. Running this again replaces Jobs that have ended.",
        )
