"""The start-up checks, on the readings of a real H100 and on variations of them."""

import json
import shutil
from dataclasses import replace

import pytest

from lab.manifests import MANIFEST
from lab.tools import CHECKOUT
from standin import gpu
from trtbake.toolchains.nvidia.releases import RELEASES
from trtbake_server import checks
from trtbake_server.failure import Exit, Failure
from trtbake_server.host import Driver, Host, read_driver
from trtbake_server.manifest import GpuRecord

GIB = 1 << 30
# What `python3 entrypoint/trtbake_server/driver.py` printed on an idle H100, less the card's UUID.
IDLE = Driver.from_report(json.loads((CHECKOUT / "tests/data/server/h100.json").read_text()))
BUSY, HIDDEN = replace(IDLE, free_bytes=[8 * GIB]), Driver("cuInit failed with CUDA error 100", 100, (13, 0))
HOST = Host(IDLE, "10.11.0.33", 64 << 20)
TWO = replace(IDLE, devices=[*IDLE.devices] * 2, free_bytes=[*IDLE.free_bytes] * 2)
A100 = GpuRecord("a100-sxm-80gb", [8, 0], 108, 81920)


def test_a_checkpoint_is_refused_only_by_a_gpu_that_has_no_kernels_for_it(caplog):
    def enforce(runs_on, capability=(9, 0)):
        card = replace(IDLE.devices[0], capability=capability, sm_count=78)
        host = replace(HOST, driver=replace(IDLE, devices=[card]), tensorrt="11.0")
        checks.enforce(replace(MANIFEST, gpu=GpuRecord("b200-sxm-180gb", [10, 0], 148, 183359, runs_on)), host)

    enforce([90, 100])
    enforce([90, 100], (10, 0))
    assert caplog.messages == []
    with pytest.raises(Failure, match="which runs on sm_100, sm_120"):
        enforce([100, 120])
    # Nothing is known of a later one.
    enforce([100, 120], (13, 0))
    assert "has no kernels" in caplog.text


def test_a_matching_host_passes_without_a_word(caplog):
    checks.enforce(MANIFEST, HOST, strict=True)
    checks.enforce(replace(MANIFEST, versions={"tensorrt": "10.11.0.33.post1"}), HOST)
    checks.enforce(replace(MANIFEST, ranks=2), replace(HOST, driver=TWO, free_shared_memory=2 * GIB))
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("image", "host", "code", "words"),
    [
        ({}, {"driver": HIDDEN}, Exit.NO_GPU, "--gpus all"),
        ({}, {"driver": Driver("libcuda.so.1 can't be loaded")}, Exit.NO_GPU, "nvidia.com/gpu: 1"),
        ({}, {"driver": replace(HIDDEN, status=802)}, Exit.NO_GPU, "fabricmanager"),
        ({"ranks": 4}, {}, Exit.GPU_COUNT, "needs 4 GPUs, but 1 is visible"),
        ({"gpu": A100}, {}, Exit.CAPABILITY, r"built for: a100-sxm-80gb \(sm_80.*\n  found: +NVIDIA H.00.*sm_90"),
        ({"versions": {"cuda": "13.0"}}, {"driver": replace(IDLE, cuda=(12, 4))}, Exit.DRIVER, '580 or later.*"25.10"'),
        ({}, {"driver": BUSY}, Exit.GPU_MEMORY, "The weights take 15.0 GiB"),
        ({}, {"tensorrt": "10.11.0.34"}, Exit.TENSORRT, "10.11.0.33, but this image has 10.11.0.34"),
        ({"ranks": 2}, {"driver": TWO}, Exit.SHARED_MEMORY, "--shm-size=2g.*medium: Memory"),
    ],
)
def test_what_is_certain_to_fail_is_refused_and_the_named_override_works(image, host, code, words, caplog):
    with pytest.raises(Failure, match=words) as refusal:
        checks.enforce(replace(MANIFEST, **image), replace(HOST, **host))
    assert refusal.value.code == code
    names = str(refusal.value).partition("TRTBAKE_SKIP_CHECKS=")[2].rstrip(".").split(",")
    checks.enforce(replace(MANIFEST, **image), replace(HOST, **host), skipped=names)
    assert len(caplog.messages) == len(names)


@pytest.mark.parametrize(
    ("image", "host", "code"),
    [
        ({"gpu": replace(MANIFEST.gpu, sm_count=144)}, {}, Exit.SM_COUNT),
        ({"versions": {"cuda": "13.1.0"}}, {}, Exit.DRIVER),
        ({}, {"driver": replace(IDLE, free_bytes=[16 * GIB])}, Exit.GPU_MEMORY),
        ({"ranks": 2}, {"driver": TWO, "free_shared_memory": 256 << 20}, Exit.SHARED_MEMORY),
    ],
)
def test_what_may_work_is_a_warning_unless_checks_are_strict(image, host, code, caplog):
    checks.enforce(replace(MANIFEST, **image), replace(HOST, **host))
    assert len(caplog.messages) == 1
    with pytest.raises(Failure) as refusal:
        checks.enforce(replace(MANIFEST, **image), replace(HOST, **host), strict=True)
    assert refusal.value.code == code


def test_an_old_driver_is_replaced_by_the_images_own_if_that_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver := gpu.install(tmp_path / "driver")))
    monkeypatch.setenv("STANDIN_CUDA", "12040")
    compatibility = shutil.copytree(driver, tmp_path / "lib.real")
    found, variables = read_driver("13.0.1", compatibility)
    assert (found.cuda, variables) == ((13, 1), {"LD_LIBRARY_PATH": f"{compatibility}:{driver}"})
    assert read_driver("12.4.1", compatibility)[1] == {}
    gpu.describe(compatibility, [])
    found, variables = read_driver("13.0.1", compatibility)
    assert (found.cuda, found.free_bytes, variables) == ((12, 4), [gpu.H100[4]], {})


def test_the_release_advised_for_an_old_driver_is_the_last_of_its_cuda():
    last = {int(release.cuda.split(".")[0]): name for name, release in sorted(RELEASES.items())}
    assert last.keys() == checks.OLDEST_DRIVER.keys()
    assert {major: name for major, name in last.items() if major < max(last)} == checks.LAST_RELEASE
