"""`deploy`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from trtbake.cli import options
from trtbake.deploy.names import Api, Destination, Identity, Mode, ServiceType

Namespace = Annotated[str | None, Option(metavar="NAME", help="Cluster: the namespace. Default: kubectl's.")]
PullSecret = Annotated[str | None, Option(metavar="SECRET", help="Cluster: the login for pulling the image.")]
NodeLabels = Annotated[
    list[str] | None,
    Option(metavar="[GPU:]KEY=VALUE", help="Cluster: choose nodes by this, not by NVIDIA's labels. May be repeated."),
]
AnyNode = Annotated[bool, Option("--any-node", help="Cluster: set no node affinity.")]
Patch = Annotated[Path | None, Option(metavar="FILE", help="Cluster: YAML to merge into the objects, by kind.")]


def deploy(
    context: Context,
    image: Annotated[str, Argument(metavar="NAME|IMAGE", help="An entry of the catalogue, or an image.")],
    to: Annotated[Destination, Option(help="The platform.")],
    gpu: options.Gpu = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="What to call it. Default: its entry.")] = None,
    drain_seconds: Annotated[
        int | None, Option(min=0, max=580, help="How long requests get at a stop. Default: the entry's `env`, or 30.")
    ] = None,
    env: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A variable for the server, but no secret. May be repeated.")
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Host: where the ports are published.")] = "127.0.0.1",
    port_offset: Annotated[int, Option(min=0, max=56535, help="Host: add this to 8000, 8001, 8002 and 9000.")] = 0,
    api_key_file: Annotated[
        str | None, Option(metavar="PATH", help="Host: require the key that is in this file there.")
    ] = None,
    env_file: Annotated[
        str | None, Option(metavar="PATH", help="Host: take secret variables from this file there.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Host: open the ports without a key.")] = False,
    identity: Annotated[
        Identity, Option(help="cloud-init: the cloud identity that pulls. `auto` goes by the registry's name.")
    ] = Identity.AUTO,
    login_file: Annotated[
        str | None, Option(metavar="PATH", help="cloud-init: a file on the host with USER:TOKEN for the registry.")
    ] = None,
    namespace: Namespace = None,
    pull_secret: PullSecret = None,
    api_key_secret: Annotated[
        str | None, Option(metavar="SECRET", help="Cluster: require the key that this secret has as `api-key`.")
    ] = None,
    env_secret: Annotated[
        str | None, Option(metavar="SECRET", help="Cluster: take secret variables from this secret.")
    ] = None,
    node_label: NodeLabels = None,
    any_node: AnyNode = False,
    replicas: Annotated[int, Option(min=1, help="Cluster: pods for each GPU. Above 1, with a disruption budget.")] = 1,
    max_replicas: Annotated[int | None, Option(help="Cluster: scale up to this, on running requests.")] = None,
    pre_pull: Annotated[bool, Option("--pre-pull", help="Cluster: keep the image on every fitting node.")] = False,
    monitoring: Annotated[
        bool, Option("--monitoring", help="Cluster: add a PodMonitor, alert rules and a Grafana dashboard.")
    ] = False,
    patch: Patch = None,
    service_type: Annotated[
        ServiceType, Option(case_sensitive=False, help="kubernetes: the Service's type.")
    ] = ServiceType.CLUSTER_IP,
    mode: Annotated[Mode, Option(help="kserve: the deployment mode.")] = Mode.RAW,
    api: Annotated[Api, Option(help="kserve: the API at the service's URL.")] = Api.TRITON,
) -> None:
    """Print the files that run an image on a platform."""
    from trtbake.bake.names import find_record, is_name
    from trtbake.deploy.choices import Choices
    from trtbake.deploy.render import render

    choices = Choices(
        name=name,
        drain_seconds=drain_seconds,
        env=tuple(env or ()),
        host=host,
        port_offset=port_offset,
        api_key_file=api_key_file,
        env_file=env_file,
        force=force,
        identity=identity,
        login_file=login_file,
        namespace=namespace,
        pull_secret=pull_secret,
        api_key_secret=api_key_secret,
        env_secret=env_secret,
        node_label=tuple(node_label or ()),
        any_node=any_node,
        replicas=replicas,
        max_replicas=max_replicas,
        pre_pull=pre_pull,
        monitoring=monitoring,
        patch=patch,
        service_type=service_type,
        mode=mode,
        api=api,
    )
    choices.check(to)  # Before the registry is asked.
    file = context.obj
    entry = _naming_entry(file, image, gpu) if is_name(file, image) else ()
    print(render(to, find_record(file, image, gpu), choices, entry), end="")


def _naming_entry(file: Path, name: str, gpu: str | None) -> list[str]:
    catalogue = [] if file == Path("models.yaml") else ["--file", str(file)]
    return [*catalogue, "deploy", name, *(["--gpu", gpu] if gpu else [])]
