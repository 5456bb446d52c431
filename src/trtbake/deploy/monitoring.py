"""`--monitoring`: objects for the Prometheus Operator, and for Grafana's sidecar that loads dashboards."""

import json
from collections.abc import Iterator, Sequence

from trtbake.deploy import alerts, pods
from trtbake.deploy.choices import Choices
from trtbake.deploy.dashboard import dashboard
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.series import PORT_LABEL, SCRAPED_PORTS, SERVICE_LABEL, Series
from trtbake.deploy.workload import Workload
from trtbake.image.description import PORTS

OPERATOR_API = "monitoring.coreos.com/v1"
DASHBOARD_LABEL = {"grafana_dashboard": "1"}
# Grafana assumes this interval when it chooses the window of a rate.
SCRAPE_INTERVAL = "15s"


def manifests(
    name: str, workloads: Sequence[Workload], choices: Choices, selector: YamlObject, only_port: str | None = None
) -> Iterator[YamlObject]:
    """`selector` matches the serving pods. `only_port` names their port, where they may declare just one."""
    labels, series = {pods.NAME_LABEL: name}, Series(name, choices.namespace)
    spec = {"selector": selector, "podMetricsEndpoints": [_endpoint(name, port, only_port) for port in SCRAPED_PORTS]}
    yield pods.resource(OPERATOR_API, "PodMonitor", name, choices.namespace, labels) | {"spec": spec}
    groups = [{"name": f"trtbake-{name}", "rules": alerts.rules(series, workloads)}]
    yield pods.resource(OPERATOR_API, "PrometheusRule", name, choices.namespace, labels) | {"spec": {"groups": groups}}
    board = dashboard(series, workloads)
    # The sidecar puts the files of all namespaces into one folder.
    files = {f"{board['uid']}.json": json.dumps(board, indent=2) + "\n"}
    holder = pods.resource("v1", "ConfigMap", f"{name}-dashboard", choices.namespace, labels | DASHBOARD_LABEL)
    yield holder | {"data": files}


def _endpoint(name: str, port: str, only_port: str | None) -> YamlObject:
    """Neither port asks for the API key at this path, so Prometheus is given none."""
    relabelings: list[YamlObject] = [
        {"action": "replace", "targetLabel": SERVICE_LABEL, "replacement": name},
        {"action": "replace", "targetLabel": PORT_LABEL, "replacement": SCRAPED_PORTS[port]},
        # The operator's label for the port would push aside the gateway's own, which is a request's path.
        {"action": "labeldrop", "regex": "endpoint"},
    ]
    if only_port:
        address = {"sourceLabels": ["__address__"], "regex": r"(.+):\d+", "targetLabel": "__address__"}
        relabelings.append({"action": "replace", **address, "replacement": f"${{1}}:{PORTS[port]}"})
    return {"port": only_port or port, "path": "/metrics", "interval": SCRAPE_INTERVAL, "relabelings": relabelings}
