"""Each served adapter is a layer, which comes and goes without the engine being touched."""

import http.client
import json

import pytest

from integration.shipping.models import CHECKS, PUSH, TINY, layers, parrot
from integration.shipping.proxy import proxying
from lab.adapter_requests import mixed_requests_get_their_tokens
from lab.adapters import random_adapter, recorded
from lab.containers import started
from lab.project import DIRECTLY, SMOLLM2
from lab.tiny_model import CONFIG
from lab.warm_cache import borrow
from standin import gpu
from trtbake_server.manifest import adapter_id

pytestmark = pytest.mark.slow

COMPILING = "Running the"


def layer_of(image, name):
    (digest,) = layers(image, f"adapters/{adapter_id(name)}")
    return digest


def test_a_third_adapter_is_pushed_with_no_compile_and_no_engine_byte(
    project, pushed_standin, registry, docker, shared_cache, tmp_path
):
    entry = {"source": parrot(project.folder / "parrot"), "gpu": "h100", "base_image": pushed_standin()}
    entry |= {"checks": CHECKS, "max_batch_size": 4, "max_layer_size": "4MB"}

    def write(host, **seeds):
        adapters = {name: random_adapter(project.folder / name, CONFIG, seed=seed) for name, seed in seeds.items()}
        project.write({"m": entry | {"adapters": adapters}}, registry=f"{host}/adapter-layers")

    write(registry, billing=1, legal=2)
    first = project.build("m", "--push", "--no-verify")
    engine = layers(first, "parts", "engine")
    with proxying(lambda: http.client.HTTPConnection(registry)) as proxy:

        def pushed(**seeds):
            """From a runner with no GPU and an empty cache. Gives the image, and the layers that were uploaded."""
            write(proxy.address, **seeds)
            docker.attach_gpus()
            proxy.seen.clear()
            cache = borrow(shared_cache, tmp_path / "-".join(seeds), ())
            done = project.run("build", "m", "--push", "--no-verify", **cache)
            assert COMPILING not in done.stderr
            assert not [digest for digest in layers(first, "parts") if proxy.matching(f"GET .*{digest[7:]}")]
            image = done.stdout.strip().replace(proxy.address, registry)
            assert layers(image, "parts", "engine") == engine != set()
            # The records are rewritten too, and Triton's configuration where it sizes the adapters' cache.
            return image, layers(image) & set(proxy.uploaded) - layers(image, "manifest.json", "repository")

        third, uploaded = pushed(added=3, billing=1, legal=2)
        assert uploaded == {layer_of(third, "added")}
        retrained, uploaded = pushed(added=3, legal=4)
        assert uploaded == {layer_of(retrained, "legal")} != {layer_of(third, "legal")}
        assert layers(retrained, f"adapters/{adapter_id('billing')}") == set()

    (compared,) = json.loads(project.run("diff", first, third, "--json").stdout)["diffs"]
    assert not compared["compile"]
    assert {"name": "adapters.added.source", "from": None, "to": "folder:added"} in compared["changes"]
    (record,) = json.loads(project.run("inspect", "--json", third).stdout)["images"]
    assert {"type": "machine-learning-model", "name": "folder:added"} in record["sbom"]["components"]
    assert str(project.folder) not in json.dumps(record)
    docker.attach_gpus(gpu.H100)
    report = json.loads(project.run("verify", third, "--json").stdout)
    assert report["verdict"] == "passed"
    assert all(name in json.dumps(report["checks"]) for name in ("added", "billing", "legal"))


def test_on_the_cpu_only_the_new_adapter_gets_its_merged_copy(write, guarded, tmp_path, shared_cache):
    adapters = {name: random_adapter(tmp_path / name, CONFIG, seed=seed) for seed, name in enumerate("ab")}
    first = write(tiny=TINY | {"adapters": {"a": adapters["a"]}}).build("tiny", *PUSH, "--no-verify")
    guarded.proxy.reset()
    cache = borrow(shared_cache, tmp_path / "fresh", ["libraries"])
    done = write(tiny=TINY | {"adapters": adapters}).run("build", "tiny", *PUSH, "--no-verify", **cache)
    image = done.stdout.strip()
    assert done.stderr.count(COMPILING) == 1
    assert layers(image) - layers(first) == {layer_of(image, "b"), *layers(image, "manifest.json")}


def test_a_merged_copy_follows_the_adapter_that_lies_under_it(write, tmp_path):
    served = {"a": random_adapter(tmp_path / "a", CONFIG)}
    entry = TINY | {"source": "./tuned", "base_model": "./tiny", "adapters": served}
    copies = set()
    for seed in (1, 2):
        random_adapter(tmp_path / "tuned", CONFIG, seed=seed)
        copies.add(layer_of(write(tiny=entry).build("tiny", *PUSH, "--no-verify"), "a"))
    assert len(copies) == 2


def test_dockers_builder_copies_each_adapter_too(project, docker, apt_image):
    adapters = {"a": random_adapter(project.folder / "a", CONFIG)}
    image = project.write(
        {"m": {"source": parrot(project.folder / "parrot"), "gpu": "cpu", "adapters": adapters}}
    ).build("m")
    folder = f"/opt/trtbake/adapters/{adapter_id('a')}"
    assert "model.bin" in docker("run", "--rm", "--entrypoint=ls", image, folder)


def test_a_cpu_image_gives_each_name_its_own_tokens(project, docker, apt_image):
    adapters = {"billing": recorded("first").folder, "legal": recorded("second").folder}
    entry = {"source": SMOLLM2, "gpu": "cpu", "adapters": adapters, "max_batch_size": 4, "max_seq_len": 256}
    image = project.write({"m": entry}).build("m", DIRECTLY)
    try:
        with started(docker, image) as served:
            mixed_requests_get_their_tokens(served.url(9000), {"m": "base", "billing": "first", "legal": "second"})
        legal = recorded("second")
        assert project.run("run", image, "--adapter=legal", "--prompt", legal.prompt).stdout.strip() == legal.text
    finally:
        docker("rmi", "--force", image)
