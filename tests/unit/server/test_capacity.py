import os
from dataclasses import replace

import pytest

from lab.manifests import MANIFEST
from trtbake.deploy.workload import Workload
from trtbake.image.record import ImageRecord
from trtbake_server import parts
from trtbake_server.capacity import default_workers
from trtbake_server.manifest import GpuRecord

PLENTY = 64 << 30


@pytest.mark.parametrize(
    ("cores", "files", "memory", "workers"),
    [
        (96, {}, PLENTY, 6),
        (2, {"cpu.max": "800000 100000\n"}, PLENTY, 2),
        (96, {"cpu.max": "max 100000\n"}, PLENTY, 6),
        (96, {"cpu.max": "150000 100000\n"}, PLENTY, 2),
        (96, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, PLENTY, 6),
        (96, {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, PLENTY, 1),
        (96, {}, 2 << 30, 2),
        (96, {}, 500 << 20, 1),
    ],
)
def test_workers_fit_the_containers_limits(tmp_path, monkeypatch, cores, files, memory, workers):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(parts, "CGROUP", tmp_path)
    monkeypatch.setattr(parts, "free_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    assert (default_workers(MANIFEST), default_workers(replace(MANIFEST, gpu=None))) == (workers, 1)


@pytest.mark.parametrize(
    ("changes", "cores"),
    [({}, 7), ({"ranks": 8}, 14), ({"gpu": GpuRecord("l4-24gb", [8, 9], 58, 23034)}, 3), ({"gpu": None}, 1)],
)
def test_a_deployment_asks_for_the_cores_that_its_gpu_keeps_busy(changes, cores):
    assert Workload(ImageRecord("image:tag", None, replace(MANIFEST, **changes), 0), 30).cores == cores
