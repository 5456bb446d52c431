"""What is settled before a server starts: who may reach it, and which cards it takes."""

import re
from dataclasses import replace

import pytest

from lab.manifests import MANIFEST
from lab.tools import CHECKOUT
from standin import gpu
from trtbake_server.driver import Device
from trtbake_server.host import Driver, Host, with_own_gpus
from trtbake_server.repository import names_its_gpus

H100_PCIE = ("NVIDIA H100 PCIe", 9, 0, 114, gpu.H100[-1])


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "would let anyone who reaches this host use the model\n  Set TRTBAKE_API_KEY, or --force"),
        ({"TRTBAKE_API_KEY": " "}, "empty"),
        ({"TRTBAKE_API_KEY_FILE": "absent"}, "can't be read"),
    ],
)
def test_run_opens_no_port_to_the_network_without_a_key(project, variables, words):
    project.write({"model": {"source": "./absent", "gpu": "cpu"}})
    assert words in project.run("run", "model", "--host", "0.0.0.0", expect=2, **variables).stderr


@pytest.mark.parametrize(
    ("cards", "ranks", "visible"),
    [
        ([gpu.H100], 1, None),
        ([gpu.A10, gpu.H100], 1, "GPU-1"),
        ([gpu.H100, gpu.H100, gpu.H100], 2, "GPU-0,GPU-1"),
        ([H100_PCIE, gpu.A100, gpu.H100, gpu.H100], 2, "GPU-2,GPU-3"),
        ([gpu.A10, H100_PCIE], 1, "GPU-1"),
        # Too few suit it. The start-up checks then see them all, and say what is wrong.
        ([gpu.A10, gpu.H100, gpu.A10], 2, None),
    ],
)
def test_the_entrypoint_takes_the_cards_that_suit_its_engine(cards, ranks, visible):
    devices = [Device(name, (a, b), sms, size, str(index)) for index, (name, a, b, sms, size) in enumerate(cards)]
    host = Host(Driver(devices=devices, free_bytes=range(len(cards))), None, 0, {"LD_LIBRARY_PATH": "/compat"})
    own = with_own_gpus(host, replace(MANIFEST.gpu, capability=[9, 0], sm_count=132, memory_mib=81559), ranks)
    assert (own.environment.get("CUDA_VISIBLE_DEVICES"), own.environment["LD_LIBRARY_PATH"]) == (visible, "/compat")
    assert [int(device.uuid) for device in own.driver.devices] == list(own.driver.free_bytes)
    assert len(own.driver.devices) == (ranks if visible else len(cards))


@pytest.mark.parametrize(("value", "named"), [("${gpu_device_ids}", False), ("", False), ("2,3", True)])
def test_cards_that_a_recipe_names_by_number_are_not_hidden(tmp_path, value, named):
    (tmp_path / "repository/tensorrt_llm").mkdir(parents=True)
    text = f'parameters: {{\n  key: "gpu_device_ids"\n  value: {{\n    string_value: "{value}"\n  }}\n}}\n'
    (tmp_path / "repository/tensorrt_llm/config.pbtxt").write_text(text)
    assert names_its_gpus(tmp_path) == named


@pytest.mark.parametrize("text", ["gpu: quantum-9000", "checks: [{prompt: [], contains: x}]", "gpu: h1000"])
def test_advice_points_to_no_file_of_the_repository(project, text):
    (project.folder / "models.yaml").write_text(f"models:\n  m:\n    source: org/m\n    {text}\n")
    message = project.run("list", expect=2).stderr
    assert "error: " in message
    assert not [word for word in re.findall(r"[\w./-]+", message) if "/" in word and (CHECKOUT / word).is_file()]
