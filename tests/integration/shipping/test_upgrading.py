"""The weeks after the first push, for a TensorRT image on the stand-in base. Each build is on a fresh runner."""

import http.client
import itertools
import json
from types import SimpleNamespace

import pytest

from integration.shipping.models import CHECKS, layers, parrot
from integration.shipping.proxy import proxying, status
from lab.warm_cache import borrow
from standin import gpu
from trtbake.oci.location import Location

pytestmark = pytest.mark.slow

COMPILING = "Running the"


@pytest.fixture
def proxy(registry):
    with proxying(lambda: http.client.HTTPConnection(registry)) as proxy:
        yield proxy


@pytest.fixture
def team(project, pushed_standin, registry, proxy, docker, shared_cache, tmp_path):
    numbers, base = itertools.count(), pushed_standin()
    entry = {"source": parrot(project.folder / "parrot"), "gpu": "h100", "base_image": base}
    entry |= {"checks": CHECKS, "max_batch_size": 4, "max_layer_size": "4MB"}

    def write(host=proxy.address, **changes):
        project.write({"m": entry | changes}, registry=f"{host}/upgrading-{proxy.address.rpartition(':')[2]}")

    def on_fresh_runner(*arguments, has=(), **options):
        """With no GPU, and nothing in its cache but what it `has`."""
        docker.attach_gpus()
        proxy.seen.clear()
        cache = borrow(shared_cache, tmp_path / f"cache{next(numbers)}", has)
        return project.run(*arguments, **cache, **options)

    def history():
        return json.loads(project.run("history", "m", "--json").stdout)["images"]

    # Past the proxy, so that the base's layers are mounted.
    write(registry)
    first = project.build("m", "--push").replace(registry, proxy.address)
    return SimpleNamespace(project=project, write=write, on_fresh_runner=on_fresh_runner, history=history, first=first)


def tag_of(reference):
    return reference.rpartition(":")[2]


def test_push_change_diff_roll_back_push_again_and_prune(team, proxy, registry, docker, tmp_path):
    first, engine = team.first, layers(team.first, "parts")
    repository, moving = first.rpartition(":")[0], ["h100-sxm-80gb", "latest"]

    def push():
        done = team.on_fresh_runner("build", "m", "--push", "--no-verify")
        assert COMPILING not in done.stderr
        assert not [digest for digest in engine if proxy.matching(f"(GET|PUT) .*{digest[7:]}")]
        assert layers(done.stdout.strip(), "parts") == engine != set()
        return done.stdout.strip(), done.stderr

    team.write(kv_cache_fraction=0.5, chat_template="{{ '`a|b`' }}")
    shown = team.on_fresh_runner("diff", "m").stdout
    assert "| `kv_cache_fraction` | `0.9` | `0.5` |" in shown
    assert "| `chat_template` | not set | `` {{ '`a\\|b`' }} `` |" in shown
    assert "**No compile is needed**" in shown
    bad, log = push()
    assert all(f"{repository}:{tag}: {tag_of(first)} -> {tag_of(bad)}" in log for tag in moving)
    # Neither was the base started, to be asked for its Python, nor were its libraries fetched.
    assert not [*tmp_path.glob("cache*/probes/*"), *tmp_path.glob("cache*/libraries/*"), *tmp_path.glob("cache*/eng*")]
    then, now = (json.loads(team.project.run("inspect", one, "--json").stdout)["images"][0] for one in (first, bad))
    assert now["sbom"]["components"] == then["sbom"]["components"]

    done = team.on_fresh_runner("rollback", "m")
    assert done.stdout.strip() == first
    assert all(f"{repository}:{tag}: {tag_of(bad)} -> {tag_of(first)}" in done.stderr for tag in moving)
    again, log = push()
    assert again == bad
    assert f"was rolled back to {tag_of(first)}" in log
    assert [(image["tag"], image["verdict"], image["tags"], image["rolled_back"]) for image in team.history()] == [
        (tag_of(bad), "not verified", [], True),
        (tag_of(first), "passed", moving, False),
    ]
    assert "rolled back" in team.project.run("deploy", "m", "--to", "docker").stderr
    assert team.project.run("prune", "m", "--keep", "1", "--yes").stdout == ""

    team.write(kv_cache_fraction=0.8)
    mended, _ = push()
    team.write(kv_cache_fraction=0.8, max_batch_size=2)
    (compared,) = json.loads(team.project.run("diff", mended, "m", "--json").stdout)["diffs"]
    assert compared["compile"]
    assert compared["changes"] == [
        {"name": "max_batch_size", "from": 4, "to": 2},
        {"name": "image.max_num_tokens", "from": 2048, "to": 1024},
    ]
    listed = team.project.run("prune", "m", "--keep", "2").stdout
    assert listed.startswith(f"{bad}@sha256:")
    assert len(team.history()) == 3
    assert team.project.run("prune", "m", "--keep", "2", "--yes").stdout == listed
    assert [(image["tag"], image["tags"]) for image in team.history()] == [
        (tag_of(mended), moving),
        (tag_of(first), []),
    ]
    assert not [tag for tag in Location.parse(first).store.tags() if listed.strip().rpartition(":")[2] in tag]
    docker.attach_gpus(gpu.H100)
    for image in (one.replace(proxy.address, registry) for one in (mended, first)):
        assert json.loads(team.project.run("verify", image, "--json").stdout)["verdict"] == "passed"


def test_an_engine_is_downloaded_where_its_files_are_needed_and_compiled_only_when_told(team, proxy):
    has = ("libraries", "probes")
    team.write(max_layer_size="1GB")
    done = team.on_fresh_runner("build", "m", "--push", "--no-verify", has=has)
    assert "its layers were cut for another limit" in done.stderr
    assert COMPILING not in done.stderr
    assert layers(done.stdout.strip(), "parts") == set()

    team.write(default_max_tokens=9)
    assert "needs a GPU" in team.on_fresh_runner("build", "m", "--no-reuse", has=has, expect=2).stderr
    whole = layers(done.stdout.strip(), "engine")
    proxy.inject(f"GET .*({'|'.join(whole)})", status(404))
    assert "--no-reuse" in team.on_fresh_runner("build", "m", has=has, expect=1).stderr
    done = team.on_fresh_runner("build", "m", "--assembler=direct", has=has)
    assert "Fetching the engine of" in done.stderr
    assert f"{team.first.rpartition(':')[0]}:latest: nothing -> " in done.stderr
