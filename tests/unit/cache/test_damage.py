"""Whatever happens to one file of the cache, the next build ends with the right image."""

import io
import os
import py_compile
import shutil
import subprocess
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from trtbake.cache import SEAL, digests, get_or_make, pruning
from trtbake.compiler.executor import ENTRY_DIR, Step
from trtbake.compiler.local import LocalExecutor
from trtbake.compiler.workspace import Workspace
from trtbake.plan.parts import PARTS
from unit.cache.workshop import Workshop, flipped, overwrite

SEED = 1
COMPILING = "Running the convert step"
DAMAGES = {
    "removed": lambda path, place: path.unlink(),
    "emptied": lambda path, place: path.write_bytes(b""),
    "truncated": lambda path, place: os.truncate(path, place),
    "extended": lambda path, place: path.write_bytes(path.read_bytes() + b"x"),
    "one bit, with its size and time": lambda path, place: overwrite(path, flipped(path.read_bytes(), place)),
}
# The files to choose from. The few large ones have rows of their own, as they are checked in another way.
PLACES = (
    "engines/*/engine/model.bin",
    "engines/**/*",
    f"engines/*/{SEAL}",
    "bundles/**/*",
    f"bundles/*/{SEAL}",
    "libraries/**/*.so",
    "libraries/**/*",
    "probes/**/*",
    "hashes/*",
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TRTBAKE_CACHE", str(folder / "cache"))
        workshop = Workshop.set_up(folder, monkeypatch)

        def build():
            """The image that was built before, and one with a new bundle, which needs the libraries again."""
            with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()) as said:
                images = [workshop.image(Path(scratch, "same")), workshop.image(Path(scratch, "new"), license="mit")]
                pruning.discard("bundles", workshop.bundle(license="mit").name)
            return images, said.getvalue()

        yield SimpleNamespace(cache=folder / "cache", build=build, images=build()[0], workshop=workshop)
    shutil.rmtree(folder)


@pytest.mark.parametrize("pattern", PLACES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_the_next_build_ends_with_the_right_image(built, pattern, damage):
    random = Random(f"{SEED} {pattern} {damage}")
    file = random.choice(sorted(path for path in built.cache.glob(pattern) if path.is_file() and path.stat().st_size))
    DAMAGES[damage](file, random.randrange(file.stat().st_size))
    assert any(item.kind == "engines" for item in pruning.items())
    images, said = built.build()
    assert images == built.images
    kind, key, *_ = file.relative_to(built.cache).parts
    # A note may never be asked for again, and an entry without its seal passes for one of the last release.
    if kind != "hashes" and (damage, file.name) != ("removed", SEAL):
        assert f"{kind}/{key[:12]} in the cache is damaged" in said


def test_no_seal_is_in_a_part_that_an_image_gets(built):
    bundle = built.workshop.bundle()
    assert [path.relative_to(bundle) for path in bundle.rglob(f"*{SEAL}*")] == [Path(SEAL)]
    assert SEAL not in PARTS


def test_a_repeated_build_reads_no_large_file_and_compiles_nothing(built, monkeypatch):
    """Not even after a bundle was linked to the engine and deleted again, each of which moves the engine's ctime."""
    built.build()
    sizes, hasher = [], digests._hasher
    monkeypatch.setattr(digests, "_hasher", lambda algorithm, size: sizes.append(size) or hasher(algorithm, size))
    for _ in range(2):
        assert "warning" not in (said := built.build()[1])
        assert COMPILING not in said
    assert max(sizes) < digests.REMEMBER_FROM_BYTES


def test_a_cache_that_ci_restored_is_used_as_it_is(built, tmp_path, monkeypatch):
    """An artifact keeps neither links, times, modes nor empty folders. Other programs leave files behind."""
    for file in filter(Path.is_file, built.cache.rglob("*")):
        (copy := tmp_path / file.relative_to(built.cache)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy).chmod(0o700)
    (engine,) = tmp_path.glob("engines/*/engine")
    (engine / ".DS_Store").write_text("left by a file manager")
    py_compile.compile(*tmp_path.glob("libraries/*/lib/small/__init__.py"))
    monkeypatch.setenv("TRTBAKE_CACHE", str(tmp_path))
    images, said = built.build()
    assert images == built.images
    assert "warning" not in said
    assert COMPILING not in said


def copy_without_times(entry):
    original = entry.rename(entry.with_name("original"))
    subprocess.run(["cp", "-r", original, entry], check=True)
    shutil.rmtree(original)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda entry: None, None),
        (copy_without_times, None),
        (lambda entry: os.truncate(entry / "entry.json", 0), "entry.json is missing or empty"),
        (lambda entry: os.truncate(entry / "engine/model.bin", 99), "model.bin was written to after it was compiled"),
    ],
)
def test_an_engine_of_the_last_release_is_sealed_unless_it_is_plainly_damaged(built, change, reason):
    (entry,) = built.cache.glob("engines/*")
    (entry / SEAL).unlink()
    # That release set every mode, even one that was right. The file system's clock may tick only every few ms.
    (entry / "engine").chmod(0o755)
    time.sleep(0.02)
    change(entry)
    images, said = built.build()
    assert images == built.images
    assert (COMPILING in said) == bool(reason and reason in said) == bool(reason)
    assert (entry / SEAL).exists()


@pytest.mark.parametrize("damage", ["removed", "truncated", "one bit, with its size and time"])
@pytest.mark.parametrize("name", ["entry/engine/model.bin", "convert.done"])
def test_a_step_whose_output_or_mark_is_damaged_is_run_again(tmp_path, capsys, cache, name, damage):
    (tmp_path / "whole").write_bytes(b"engine" * 200_000)
    step = Step("convert", ("cp", f"{tmp_path}/whole", f"{ENTRY_DIR}/engine/model.bin"), f"{ENTRY_DIR}/engine")
    workspace = Workspace(LocalExecutor(), tmp_path / "work")
    workspace.run(step)
    assert workspace.is_done(step)
    DAMAGES[damage](tmp_path / "work" / name, 20)
    assert not workspace.is_done(step)
    named = "the output of the finished convert step is damaged" in capsys.readouterr().err
    assert named or (name, damage) == ("convert.done", "removed")


@pytest.mark.parametrize("kind", pruning.SEALED_KINDS)
def test_every_kind_of_entry_is_checked_even_if_it_is_no_folder_any_more(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.setenv("TRTBAKE_CACHE", str(tmp_path))

    def entry():
        return get_or_make(kind, "key", lambda folder: (folder / "blob").write_text("whole"))

    overwrite(entry() / "blob", b"holey")
    assert (entry() / "blob").read_text() == "whole"
    assert f"{kind}/key in the cache is damaged (blob has changed), so it is made again" in capsys.readouterr().err
    shutil.rmtree(folder := entry())
    folder.touch()
    assert (entry() / "blob").read_text() == "whole"
