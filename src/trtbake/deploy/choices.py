"""What the user asks of a deployment, and which platform takes which option."""

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from trtbake.deploy.environment import parse_variables
from trtbake.deploy.names import CLUSTERS, HOSTS, Api, Destination, Identity, Mode, ServiceType
from trtbake.deploy.series import SCRAPED_PORTS
from trtbake.errors import Refused
from trtbake.image.description import PORTS

LONGEST_NAME = 63
DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
PLATFORMS_OF: dict[str, tuple[Destination, ...]] = {
    **dict.fromkeys(("host", "port_offset", "api_key_file", "env_file", "force"), HOSTS),
    **dict.fromkeys(("identity", "login_file"), (Destination.CLOUD_INIT,)),
    **dict.fromkeys(("namespace", "pull_secret", "api_key_secret", "node_label", "any_node"), CLUSTERS),
    **dict.fromkeys(("replicas", "max_replicas", "pre_pull", "patch", "env_secret", "monitoring"), CLUSTERS),
    **dict.fromkeys(("mode", "api"), (Destination.KSERVE,)),
    "service_type": (Destination.KUBERNETES,),
}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """Each field is the command's option of the same name."""

    name: str | None = None
    drain_seconds: int | None = None
    env: tuple[str, ...] = ()

    host: str = "127.0.0.1"
    port_offset: int = 0
    api_key_file: str | None = None
    env_file: str | None = None
    force: bool = False
    identity: Identity = Identity.AUTO
    login_file: str | None = None

    namespace: str | None = None
    pull_secret: str | None = None
    api_key_secret: str | None = None
    env_secret: str | None = None
    node_label: tuple[str, ...] = ()
    any_node: bool = False
    replicas: int = 1
    pre_pull: bool = False
    monitoring: bool = False
    patch: Path | None = None
    max_replicas: int | None = None
    service_type: ServiceType = ServiceType.CLUSTER_IP
    mode: Mode = Mode.RAW
    api: Api = Api.TRITON

    def check(self, target: Destination) -> None:
        """Refuse all that can be told without the image."""
        for option in self._given():
            if target not in (targets := PLATFORMS_OF.get(option, tuple(Destination))):
                fix = f"It is for: {', '.join(targets)}."
                if option == "monitoring":
                    ports = " and ".join(str(PORTS[port] + self.port_offset) for port in SCRAPED_PORTS)
                    fix += f" On a host, have Prometheus scrape ports {ports}, as docs/monitoring.md shows."
                raise Refused(f"{_flag(option)} does not apply to --to {target}", fix)
        parse_variables(self.env, target)
        if self.name is not None:
            check_name(self.name)
        secrets = ("pull_secret", "api_key_secret", "env_secret")
        check_references(self.namespace, {_flag(option): getattr(self, option) for option in secrets})
        if self.max_replicas is not None and self.max_replicas <= self.replicas:
            raise Refused(f"--max-replicas must be above --replicas, which is {self.replicas}", "Raise it.")
        if self.max_replicas and target == Destination.KSERVE and self.mode == Mode.RAW:
            fix = "Use --mode knative or --to kubernetes, or add KEDA's `autoScaling` with --patch."
            raise Refused("KServe's raw mode can't scale on running requests by itself", fix)
        if self.login_file and self.identity not in (Identity.AUTO, Identity.NONE):
            raise Refused("--login-file and --identity are two ways to log in", "Give one of them.")
        for option in ("api_key_file", "login_file", "env_file"):
            flag, path = _flag(option), getattr(self, option)
            # Docker's --mount splits at commas, and reads quotes.
            if path is not None and not (re.fullmatch(r'/[^,"]*[^,"/]', path) and path.isprintable()):
                fix = "Give a file's absolute path on the serving host, without commas or double quotes."
                raise Refused(f"{flag}: {path!r} can't be used", fix)
        if not self.address.is_loopback and not (self.api_key_file or self.force):
            raise open_to_anyone(self.host, "Add --api-key-file PATH")

    def _given(self) -> list[str]:
        return [option.name for option in fields(self) if getattr(self, option.name) != option.default]

    def arguments(self) -> Iterator[str]:
        """The command line that gives these choices."""
        for option in self._given():
            value = getattr(self, option)
            for one in value if isinstance(value, tuple) else [value]:
                yield from [_flag(option)] if one is True else [_flag(option), str(one)]

    @property
    def address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        try:
            return ipaddress.ip_address(self.host if "%" not in self.host else "")
        except ValueError:
            raise Refused(f"--host: `{self.host}` is not an IP address", "0.0.0.0 means every interface.") from None


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def open_to_anyone(host: str, how_to_give_a_key: str) -> Refused:
    return Refused(
        f"--host {host} would let anyone who reaches this host use the model",
        f"{how_to_give_a_key}, or --force if a firewall or a proxy guards the ports.",
    )


def as_name(text: str) -> str:
    """Entries and GPUs may have dots and underscores, which a Service's name may not."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def check_name(name: str, longest: int = LONGEST_NAME) -> str:
    if not (re.fullmatch(DNS_LABEL, name) and name[0].isalpha() and len(name) <= longest):
        raise Refused(
            f"`{name}` is not a valid Kubernetes name",
            f"Give --name up to {longest} lower-case letters, digits and hyphens, "
            "with a letter first and no hyphen last.",
        )
    return name


def check_references(namespace: str | None, objects: dict[str, str | None]) -> None:
    """The names of things that are in the cluster already, by the option that gave them."""
    fix = "Use lower-case letters, digits and hyphens, as `kubectl get` shows the name."
    if namespace is not None and not (re.fullmatch(DNS_LABEL, namespace) and len(namespace) <= LONGEST_NAME):
        raise Refused(f"--namespace: `{namespace}` is not a valid Kubernetes name", fix)
    for flag, name in objects.items():
        if name is not None and not (re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})*", name) and len(name) <= 253):
            raise Refused(f"{flag}: `{name}` is not a valid Kubernetes name", fix)
