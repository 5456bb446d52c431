"""A real Prometheus, set up as the Prometheus Operator sets one up for a PodMonitor."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

import requests

from lab import tools
from lab.services import free_port, service
from unit.deploy.records import of_kind

POD = "__meta_kubernetes_pod"


def program(name):
    return tools.debian("bookworm", "prometheus") / "usr/bin" / name


def write_rules(text, file):
    (rules,) = of_kind(text, "PrometheusRule")
    file.write_text(json.dumps(rules["spec"]))
    return file


def _pod_label(key):
    return f"{POD}_label_{re.sub(r'[^A-Za-z0-9]', '_', key)}"


def discovered(name, address, namespace, labels, container):
    """What Prometheus finds of a pod: a target for each port that is declared."""
    meta = {"__meta_kubernetes_namespace": namespace, f"{POD}_name": name, f"{POD}_container_name": container["name"]}
    meta |= {_pod_label(key): value for key, value in labels.items()}
    return [
        {
            "targets": [f"{address}:{port['containerPort']}"],
            "labels": meta | {f"{POD}_container_port_name": port["name"]},
        }
        for port in container["ports"]
    ]


def jobs_of(monitor, targets):
    """The operator's own steps come first, and then the endpoint's."""
    selector, job = monitor["spec"]["selector"], "{namespace}/{name}".format(**monitor["metadata"])
    wanted = selector.get("matchLabels") or {
        one["key"]: "|".join(one["values"]) for one in selector["matchExpressions"]
    }
    copied = {"namespace": "__meta_kubernetes_namespace", "container": f"{POD}_container_name", "pod": f"{POD}_name"}
    for place, endpoint in enumerate(monitor["spec"]["podMetricsEndpoints"]):
        kept = {_pod_label(key): value for key, value in wanted.items()}
        kept[f"{POD}_container_port_name"] = endpoint["port"]
        steps = [
            *({"action": "keep", "sourceLabels": [source], "regex": value} for source, value in kept.items()),
            *({"sourceLabels": [source], "targetLabel": label} for label, source in copied.items()),
            {"targetLabel": "job", "replacement": job},
            {"targetLabel": "endpoint", "replacement": endpoint["port"]},
            *endpoint["relabelings"],
        ]
        yield {
            "job_name": f"podMonitor/{job}/{place}",
            "metrics_path": endpoint["path"],
            "static_configs": targets,
            "relabel_configs": [{key.replace("Label", "_label"): one[key] for key in one} for one in steps],
        }


@dataclass
class Prometheus:
    url: str

    def ask(self, path, **parameters):
        reply = requests.get(f"{self.url}/api/v1/{path}", params=parameters).json()
        assert reply["status"] == "success", reply
        return reply["data"]

    def query(self, expression):
        """Each series' labels and value. NaN, as of 0/0, is no data."""
        found = self.ask("query", query=expression)["result"]
        return [(one["metric"], float(one["value"][1])) for one in found if one["value"][1] != "NaN"]


@contextmanager
def running_prometheus(folder, jobs, rule_files):
    often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": often, "scrape_configs": jobs, "rule_files": list(map(str, rule_files))}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
    with service(command, folder / "prometheus.log", lambda: requests.get(f"http://{address}/-/ready").ok):
        yield Prometheus(f"http://{address}")
