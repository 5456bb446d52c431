"""Plan in this process, from a configuration alone."""

import json
from copy import deepcopy
from functools import cache
from pathlib import Path

from lab import dimensions
from lab.tools import CHECKOUT
from standin.flags import TOOLS
from trtbake.model.model import model_from
from trtbake.model.snapshot import PinnedFile, Snapshot
from trtbake.plan.planner import make_plans
from trtbake.recipe import catalogue
from trtbake_server.pytorch.arguments import llm_arguments

USUAL_FILES = ("config.json", "model.safetensors", "tokenizer.json")


def published(name):
    """What trtbake reads in the JSON files of a real model, by file name."""
    if name in dimensions.PYTORCH_MODELS:
        return {"config.json": deepcopy(dimensions.PYTORCH_MODELS[name])}
    model_type, *sizes, more = dimensions.MODELS[name]
    config = {
        "architectures": [dimensions.ARCHITECTURES[model_type]],
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": False,
        **dict(zip(dimensions.COLUMNS, sizes, strict=True)),
    }
    return deepcopy(with_config({"config.json": config, **dimensions.OTHER_FILES.get(name, {})}, **more))


def published_folder(folder, name):
    """A folder with those files, and no weights."""
    folder.mkdir(parents=True)
    for file, document in published(name).items():
        (folder / file).write_text(json.dumps(document))
    return folder


def catalogue_recipes():
    return catalogue.load(CHECKOUT / "models.yaml").recipes


def catalogue_plan(name, **changes):
    """An entry of the repository's models.yaml, with its model's real dimensions. `auto` is taken to be an H100."""
    recipe = catalogue_recipes()[name]
    gpu = {"gpu": "h100"} if "auto" in recipe.settings.gpu else {}
    documents = published(recipe.settings.source.partition("/")[2])
    return make_plans(recipe.changed(gpu | changes), model_of(documents))[0]


def with_config(documents, **changes):
    config = {key: value for key, value in {**documents["config.json"], **changes}.items() if value is not None}
    return {**documents, "config.json": config}


def recipe_of(**settings):
    return _recipe_from(json.dumps({"models": {"model": {"source": "org/model", "gpu": "h100", **settings}}}))


@cache
def _recipe_from(text):
    """Reading YAML takes longer than planning, and the property tests plan many entries more than once."""
    return catalogue.from_text(Path("models.yaml"), text).recipes["model"]


def model_of(documents, files=USUAL_FILES, version="0"):
    pinned = {name: PinnedFile(digest=f"sha256:{version * 64}") for name in files}
    return model_from(Snapshot(source="org/model", commit="0" * 40, files=pinned), None, documents)


def plan_of(documents, **settings):
    return make_plans(recipe_of(**settings), model_of(documents))[0]


def errors_of(plan):
    return [problem for problem in plan.problems if problem.severity == "error"]


def llm_arguments_of(plan, sm=None):
    """What `LLM` gets when the plan's image starts on a GPU of that capability."""
    values, capability = plan.accepted.triton_parameters, divmod(sm or plan.target.gpu.sm, 10)
    paths = {"model": values["engine_dir"], "tokenizer": values["tokenizer_dir"]}
    share = float(values["kv_cache_free_gpu_mem_fraction"])
    return llm_arguments(json.loads(values["llm_arguments"]), **paths, cache_fraction=share, capability=capability)


def flags_of(command):
    """Each flag of a command line with its value, or with None where it is a switch."""
    pairs = zip(command, [*command[1:], "--"], strict=True)
    return {word: None if after.startswith("--") else after for word, after in pairs if word.startswith("--")}


def call_of(command):
    """The name that the stand-in has for a command's tool, and the tool's arguments."""
    program, *arguments = command[command[0] == "python3" :]
    (tool,) = [tool for tool in TOOLS if f"/{program}".endswith(f"/{tool}")]
    return tool, tuple(arguments)
