"""The models that are shipped: SmolLM2 at its smallest, a tiny one that passes `verify`, and the catalogue's."""

from functools import partial

from ruamel.yaml import YAML

from lab.project import SMOLLM2
from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT
from trtbake.oci.image import read_image
from trtbake.oci.location import Location

SMALL = {"source": SMOLLM2, "gpu": "cpu", "quantization": "int8", "max_batch_size": 4, "max_seq_len": 256}
TINY = {"source": "./tiny", "gpu": "cpu", "max_layer_size": "100MB"}
PUSH = ("--executor", "local", "--push")
# Less than its engine, and more than any other file or the base's layer.
LAYER_LIMIT = 120_000_000

ANSWER = "Paris"
CHECKS = [{"prompt": "What is the capital of France?", "contains": ANSWER}]
parrot = partial(tiny_model, says=ANSWER)

GEMMA = {"source": "google/gemma-2-2b-it", "gpu": "h100", "tensor_parallel": 2, "quantization": "int8"}


def _entries():
    catalogue = YAML(typ="safe").load(CHECKOUT / "models.yaml")
    models = {name: entry for name, entry in catalogue["models"].items() if "backend" not in entry}
    return {name: catalogue["defaults"] | entry for name, entry in (models | {"gemma": GEMMA}).items()}


# The engines of the repository's models.yaml, and a Gemma.
ENTRIES = _entries()


def published_name(entry):
    return entry["source"].partition("/")[2]


def layers(reference, *parts):
    image = read_image(Location.parse(reference))
    return {
        layer.digest
        for layer in (image.layers_that_wrote(*(f"/opt/trtbake/{p}" for p in parts)) if parts else image.layers)
    }
