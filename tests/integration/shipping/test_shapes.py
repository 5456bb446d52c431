"""Each shape of the catalogue, from its entry to an answer by way of a registry. No TensorRT is involved."""

import json

import pytest

from integration.server.probing import HARDENED, client_of, ranks_of
from integration.shipping.models import ANSWER, CHECKS, ENTRIES, parrot, published_name
from lab.containers import started
from lab.planning import published
from lab.tiny_model import CONFIG
from standin import gpu
from standin.image import LAYERS

CARDS = {"auto": gpu.H100, "h100": gpu.H100, "a100": gpu.A100, "a10": gpu.A10, "l4": gpu.L4}
ALGORITHMS = {None: None, "fp8": "FP8", "int8": "W8A16", "int4": "W4A16"}
# The entry that a registry's limit splits, with its real weights too. It is the one that always runs.
SPLIT = "llama3-70b"
LAYER_LIMIT = 4_000_000


def shape_of(entry):
    """What a tiny model leaves of an entry: it has other weights and limits."""
    settings = {key: value for key, value in entry.items() if key not in ("source", "max_batch_size", "max_seq_len")}
    architectures = published(published_name(entry))["config.json"]["architectures"]
    return json.dumps([architectures, settings | {"gpu": CARDS.get(entry["gpu"], entry["gpu"])}], sort_keys=True)


def first_of_each_shape():
    first = {}
    for name, entry in ENTRIES.items():
        first.setdefault(shape_of(entry), name)
    assert SPLIT in first.values()
    return [pytest.param(name, marks=() if name == SPLIT else pytest.mark.slow) for name in first.values()]


@pytest.mark.parametrize("name", first_of_each_shape())
def test_it_is_built_verified_pushed_pulled_and_asked(project, docker, registry, request, name):
    entry = ENTRIES[name] | {"source": "./tiny", "calibration": "./samples.txt", "checks": CHECKS}
    on_gpu, ranks = entry["gpu"] != "cpu", entry.get("tensor_parallel", 1) * entry.get("pipeline_parallel", 1)
    if "max_seq_len" in entry:
        entry["max_seq_len"] = CONFIG["max_position_embeddings"]
    if name == SPLIT:
        entry["max_layer_size"] = LAYER_LIMIT
    if on_gpu:
        base = entry["base_image"] = request.getfixturevalue("pushed_standin")(entry["triton"])
        docker.attach_gpus(*[CARDS[entry["gpu"]]] * ranks)
    else:
        base = request.getfixturevalue("apt_image")
    real = published(published_name(ENTRIES[name]))["config.json"]
    parrot(project.folder / "tiny", architecture=real["architectures"][0], torch_dtype=real["torch_dtype"])
    (project.folder / "samples.txt").write_text("Some text.\nMore text.\n")
    project.write({name: entry}, registry=f"{registry}/shapes")

    # `gpu: auto` asks the driver of the host.
    built = project.run("build", name, "--push", LD_LIBRARY_PATH=str(docker.folder / "driver"))
    assert "follows the engine" not in built.stderr
    image = built.stdout.strip()
    (found,) = json.loads(project.run("inspect", "--json", image).stdout)["images"]
    assert {check["status"] for check in found["verify"]["checks"]} == {"passed"}
    assert (found["join_bytes"] > LAYER_LIMIT) == (name == SPLIT)

    docker.run("rmi", image, check=False)
    assert not docker("images", "--quiet", image)
    docker("pull", image)
    base_layers, layers = (docker.inspect(one)["RootFS"]["Layers"] for one in (base, image))
    assert layers[: len(base_layers)] == base_layers
    with started(docker, image, gpus=on_gpu, shm_size="1g", **HARDENED) as served, client_of(served) as client:
        answer = client.chat.completions.create(model=name, messages=[{"role": "user", "content": "?"}], temperature=0)
        assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (ANSWER, "stop")
        assert len(ranks_of(served)) == found["manifest"]["ranks"] == ranks
        engine = served.container.exec_run(["cat", "/opt/trtbake/engine/config.json"]).output
    if on_gpu:
        assert len(base_layers) == LAYERS == 75
        model = json.loads(engine)["pretrained_config"]
        assert [model["architecture"]] == real["architectures"]
        assert_compiled_as_asked(entry, found["manifest"], model)


def assert_compiled_as_asked(entry, manifest, model):
    mapping, quantization = model["mapping"], model["quantization"]
    assert (manifest["release"], manifest["guided_decoding"]) == (entry["triton"], entry["triton"] != "25.01")
    assert manifest["gpu"]["capability"] == list(CARDS[entry["gpu"]][1:3])
    assert mapping["tp_size"] == entry.get("tensor_parallel", 1)
    assert mapping["pp_size"] == entry.get("pipeline_parallel", 1)
    assert quantization["quant_algo"] == ALGORITHMS[entry.get("quantization")]
    assert quantization["kv_cache_quant_algo"] == ALGORITHMS[entry.get("kv_cache_dtype")]
