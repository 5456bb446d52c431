"""What `--ssh` settles on this machine, before and after a connection."""

import json

import pytest

from lab.daemon import write_program
from lab.tiny_model import tiny_model
from trtbake.bake import host
from trtbake.errors import Refused
from trtbake.oci.docker import GPU_FIX
from trtbake.recipe import catalogue, lock
from trtbake.recipe.lock import Pins
from trtbake.recipe.project import resolvers
from trtbake.ship.remote.connection import find_ssh
from trtbake.ship.remote.luggage import Luggage

A, B, C = (f"sha256:{letter * 64}" for letter in "abc")


@pytest.mark.parametrize("destination", ["", "-v", "-p 22 me@box", "me@-v", "me@", "me@box\n", "me@box:22"])
def test_what_is_no_destination_is_refused(destination):
    with pytest.raises(Refused, match="error: --ssh: "):
        find_ssh(destination)


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("build m --oci out", "`mirror IMAGE oci:DIR`"),
        ("build m --executor kubernetes", "Drop --ssh or --executor"),
        ("build m --push --sign", "Use --sign-key"),
        ("build m --push --sign-key models.yaml", "Set COSIGN_PASSWORD"),
        ("build m --engine-from oci:out:v1", "Put it in a registry"),
        ("build m", "models.yaml:4: m.source"),
        ("run m --host 0.0.0.0 --force", "Drop --host"),
        ("verify oci:out:v1", "Put it in a registry"),
        ("bench result.json", "Drop --ssh"),
    ],
)
def test_what_cannot_work_is_refused_before_ssh_starts(project, tmp_path, monkeypatch, arguments, fix):
    monkeypatch.delenv("COSIGN_PASSWORD", raising=False)
    write_program(tmp_path / "bin/ssh", f"#!/bin/sh\n: >{tmp_path}/started\n")
    project.write({"m": {"source": "./absent"}})
    assert fix in project.run(*arguments.split(), "--ssh", "me@127.0.0.1", expect=2, PATH=f"{tmp_path}/bin").stderr
    assert not (tmp_path / "started").exists()


def packed(file, *names):
    return Luggage.pack(file, resolvers(file, names), past_refusals=False)


def test_a_catalogue_means_the_same_where_its_files_are_laid_out(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = tiny_model(tmp_path / "it's: #1")
    (tmp_path / "samples.txt").write_text("Some text.\n")
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    (tmp_path / "other.jinja").write_text("{{ other }}")
    text = f"""# é
x-model: &model "{model}"
models:
  m:
    source: *model
    gpu: [h100, l4]
    labels: {{from: "{model}"}}
    chat_template: >-
      ~/chat.jinja
    calibration:
      source: ../samples.txt
  other: {{source: ./left-behind, chat_template: ../other.jinja}}
  trained-there: {{source: /data/only/there}}
"""
    (file := project.folder / "models.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    luggage = packed(file, "m", "trained-there")
    (there := tmp_path / "far" / luggage.folder).mkdir(parents=True)
    (there / file.name).write_bytes(luggage.texts[file.name].encode())
    for name, path in luggage.files.items():
        assert (there / name).resolve().is_relative_to(tmp_path / "far")
        (there / name).parent.mkdir(parents=True, exist_ok=True)
        (there / name).write_bytes(path.read_bytes())
    monkeypatch.setenv("HOME", str(tmp_path / "far"))
    recipes = catalogue.load(there / file.name).recipes
    moved = recipes["m"]
    assert moved.folder.is_relative_to(there) and (moved.folder / "model.safetensors").exists()
    assert moved.public_source == "folder:it's: #1"
    assert moved.settings.chat_template == "{{ messages }}" and moved.settings.labels == {"from": str(model)}
    assert moved.local_path(moved.settings.calibration.source).read_text() == "Some text.\n"
    assert recipes["trained-there"].source == "/data/only/there"
    assert recipes["trained-there"].locations[""].endswith(":13")
    assert not luggage.needs_hub


def test_a_lock_that_comes_back_loses_nothing_of_this_machines(project, capsys):
    file = project.write({name: {"source": "org/model"} for name in ("m", "other")}).folder / "models.yaml"
    file.with_suffix(".lock").write_text(lock.text_of({"m": Pins(images={"old": A, "both": A})}))
    luggage = packed(file, "m")
    assert list(json.loads(luggage.texts["models.lock"])["models"]) == ["m"]
    meanwhile = {"m": Pins(images={"old": A, "both": B, "here": B}), "other": Pins(images={"base": A})}
    file.with_suffix(".lock").write_text(lock.text_of(meanwhile))
    luggage.take_in({"m": Pins(backend="pytorch", images={"old": A, "both": C, "there": C}), "other": Pins()})
    assert lock.read(file.with_suffix(".lock")) == {
        "m": Pins(backend="pytorch", images={"old": A, "both": B, "here": B, "there": C}),
        "other": meanwhile["other"],
    }
    assert "`both` changed here meanwhile" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("vendor", "destination", "fix"),
    [
        ("0x8086", "", "This host has no NVIDIA GPU. Add --ssh"),
        ("0x8086", "me@box", "me@box has no NVIDIA GPU"),
        ("0x10de", "", "Install NVIDIA's driver"),
    ],
)
def test_a_driver_is_suggested_only_for_a_card(tmp_path, monkeypatch, vendor, destination, fix):
    (device := tmp_path / "0000:01:00.0").mkdir()
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text("0x030200\n")
    monkeypatch.setattr(host, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(host, "host_devices", list)
    monkeypatch.setenv(host.DESTINATION_VARIABLE, destination)
    assert host.for_this_host(Refused("no GPU", GPU_FIX)).fix.startswith(fix)
