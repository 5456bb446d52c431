"""build.py's private environment. A few files stand for what pip would install."""

import importlib.util
import py_compile
import shutil
from pathlib import Path

import pytest

from lab.tools import CHECKOUT
from unit.cache.workshop import overwrite


@pytest.fixture
def launcher(monkeypatch, cache):
    specification = importlib.util.spec_from_file_location("launcher", CHECKOUT / "build.py")
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    module.environment, module.installs = cache / "environments/current", 0

    def call(command, **_):
        if "venv" in command:
            module.installs += 1
            (module.environment / "lib").mkdir(parents=True)
            (module.environment / "lib/library.py").write_text("VERSION = 1\n")

    monkeypatch.setattr(module.subprocess, "call", call)
    module.prepare(module.environment)
    return module


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: overwrite(path, b"VERSION = 2\n")])
def test_a_damaged_one_is_named_and_installed_again(launcher, capsys, damage):
    damage(library := launcher.environment / "lib/library.py")
    launcher.prepare(launcher.environment)
    assert f"{launcher.environment} is damaged" in capsys.readouterr().err
    assert library.read_text() == "VERSION = 1\n"


def test_a_copy_one_of_the_last_release_and_bad_byte_code_need_no_network(launcher, cache):
    copy = shutil.copytree(launcher.environment, cache / "environments/copy")
    launcher.prepare(copy)
    (copy / "ready").write_text("")
    byte_code = Path(py_compile.compile(copy / "lib/library.py"))
    launcher.prepare(copy)
    byte_code.write_bytes(byte_code.read_bytes()[:30])
    launcher.prepare(copy)
    assert (launcher.installs, byte_code.exists()) == (1, False)


def test_prune_keeps_one_that_another_command_runs_in(launcher, project, cache):
    shutil.copytree(launcher.environment, cache / "environments/older")
    assert project.run("cache", "prune", "--all").stdout.split() == ["environments", "older"]
