"""`cache list` and `cache prune`. This process plays the running build, and they run in another."""

import errno
import os
import sys
from pathlib import Path

import pytest

from trtbake.cache import SEAL, exclusively, existing, get_or_make, pruning, scratch_folder, seal, write_note
from trtbake.failures import explained


def left_by_an_earlier_run(cache, name, *, old=True):
    (folder := cache / name).mkdir(parents=True)
    (folder / "entry.json").write_text('{"name": "llama"}'.ljust(2000))
    seal(folder, folder / SEAL)
    if old:
        os.utime(folder, (0, 0))
    return folder


def pruned(project, *flags):
    return {"/".join(line.split()[:2]) for line in project.run("cache", "prune", *flags).stdout.splitlines()}


def test_prune_takes_what_is_old_and_what_was_left_behind(project, cache):
    old = {f"{kind}/old" for kind in pruning.KINDS}
    recent = {f"{kind}/recent" for kind in pruning.KINDS}
    for name in old | recent:
        left_by_an_earlier_run(cache, name, old=name in old)
    left_by_an_earlier_run(cache, "not-ours/data")
    for name, time in (("old", (0, 0)), ("recent", None)):
        os.utime(left_by_an_earlier_run(cache, f"hashes/{name}"), time)
    assert project.run("cache").stdout.count("llama  2.2 kB") == len(old | recent)
    assert pruned(project) == old | {"drafts/recent", "tmp/recent"}
    assert [note.name for note in cache.glob("hashes/*")] == ["recent"]
    project.run("cache", "prune", "--all")
    assert [path for path in cache.glob("*/*") if path.parent.name != "locks"] == [cache / "not-ours/data"]


def test_prune_takes_nothing_that_a_running_command_makes_or_uses(project, cache):
    for name in ("work/compiling", "drafts/engines-compiling", "engines/found", "engines/unused"):
        left_by_an_earlier_run(cache, name)
    with exclusively("engines", "found"):
        assert existing("engines", "found")
    get_or_make("bundles", "made", lambda folder: (folder / "manifest.json").touch())
    write_note("weights", "their hash")
    with exclusively("engines", "compiling"), scratch_folder() as folder:
        assert pruned(project, "--all") == {"engines/unused"}
        assert Path(folder).is_dir()
    assert list(cache.glob("hashes/*"))


def test_prune_keeps_the_environment_that_runs_it(cache, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(left_by_an_earlier_run(cache, "environments/running")))
    assert [pruning.remove(item) for item in pruning.items()] == [False]


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\x00", b'{"name": '])
def test_list_names_a_damaged_entry_and_prune_takes_it(project, cache, content):
    for name in ("engines/e", "work/w"):
        (left_by_an_earlier_run(cache, name) / "entry.json").write_bytes(content)
    (cache / "engines/link").symlink_to(cache / "nowhere")
    (left_by_an_earlier_run(cache, "bundles/b") / SEAL).write_bytes(content)
    shown = project.run("cache", "list").stdout
    assert f"damaged: entry.json has {len(content)} bytes instead of 2,000" in shown
    assert f"damaged: {SEAL} does not list its files" in shown
    assert pruned(project, "--all") == {"engines/e", "engines/link", "work/w", "bundles/b"}


def test_an_entry_that_fails_half_way_never_appears(cache):
    def fail(folder):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError) as raised:
        get_or_make("engines", "key", fail)
    assert "the disk is full" in str(explained(raised.value))
    assert existing("engines", "key") is None


def test_a_file_system_without_locks_is_no_obstacle(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.lockf", refuse)
    with scratch_folder() as folder:
        assert Path(folder).is_dir()
