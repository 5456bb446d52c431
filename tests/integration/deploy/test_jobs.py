"""`build --executor kubernetes`. The tests report for the pods, as a kubelet would."""

import json
from pathlib import Path

import pytest

from integration.deploy.fleet import Fleet
from integration.deploy.node import end_pod, pods_of
from lab.services import free_port
from unit.deploy.records import of_kind, pod_of

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(tmp_path, cache):
    (tmp_path / "project").mkdir()
    # Nothing answers there, as with a registry that only the cluster can reach.
    registry = f"127.0.0.1:{free_port()}"
    base = f"{registry}/base:25.08@sha256:{'0' * 64}"
    return Fleet(tmp_path / "project").write_models(registry=registry, base=base)


def test_printed_jobs_need_no_cluster_and_are_accepted_by_one(fleet, cluster):
    command = fleet.start_jobs(cluster, "pair", print_jobs=True, environment={"KUBECONFIG": "/dev/null"})
    text, errors = command.communicate()
    assert command.returncode == 0, errors
    assert len(cluster.apply(text, "--dry-run=server").stdout.splitlines()) == 4
    for job, minor in zip(of_kind(text, "Job"), ("0", "9"), strict=True):
        assert f'compute.minor", "operator": "In", "values": ["{minor}"]' in json.dumps(pod_of(job)["affinity"])
        assert pod_of(job)["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}


def test_jobs_outlive_the_command_and_one_failure_hides_no_success(fleet, cluster):
    with fleet.start_jobs(cluster, "pair") as first:
        try:
            a100, l4 = pods_of(cluster, first, "build-pair-", count=2)
            unfit = {"type": "PodScheduled", "status": "False", "message": "no node has an L4"}
            cluster.set_status(l4, {"conditions": [unfit]})
            assert any("waits for a node: no node has an L4" in line for line in first.stderr)
        finally:
            first.kill()
    with fleet.start_jobs(cluster, "pair") as second:
        try:
            assert any("Following" in line for line in second.stderr)
            end_pod(cluster, a100, 1, "error: the compiler's own words")
            end_pod(cluster, l4, 0, "the image for the L4")
            out, err = second.communicate(timeout=120)
        finally:
            second.kill()
    assert (second.returncode, out) == (1, "the image for the L4\n")
    assert "1 of 2 Jobs failed" in err and "the compiler's own words" in err
    report = Path(err.split()[-1]).read_text()
    assert all(part in report for part in ("the compiler's own words", '"gpu": "a100', "-job.log"))
    assert cluster.get("configmap", l4["metadata"]["ownerReferences"][0]["name"])["metadata"]["ownerReferences"]
    with fleet.start_jobs(cluster, "pair") as third:
        try:
            again = pods_of(cluster, third, "build-pair-", count=2)
        finally:
            third.kill()
    assert {pod["metadata"]["uid"] for pod in again}.isdisjoint({a100["metadata"]["uid"], l4["metadata"]["uid"]})


@pytest.mark.parametrize(
    ("choices", "status", "message"),
    [
        ({"environment": {"KUBECONFIG": "/dev/null"}}, 2, "kubectl has no context"),
        ({"kube_context": "labs"}, 2, "Did you mean `lab`?"),
        ({"volume": None}, 2, "add --volume CLAIM:"),
        ({"env_secret": "absent"}, 2, "no secret named `absent`"),
        ({"patch": "unknown-field.yaml"}, 1, "notAField"),
    ],
    ids=["no context", "wrong context", "no volume", "no secret", "refused by the server"],
)
def test_bad_input_applies_nothing(fleet, cluster, choices, status, message):
    (fleet.folder / "unknown-field.yaml").write_text("kind: Job\nspec: {notAField: 1}")
    before = cluster.run("get", "jobs,configmaps", "--output=name").stdout
    command = fleet.start_jobs(cluster, "tiny", **choices)
    out, err = command.communicate()
    assert (command.returncode, out) == (status, "") and message in err, err
    assert cluster.run("get", "jobs,configmaps", "--output=name").stdout == before
