"""Change a model's folder as tools and accidents do, and plan it in this process."""

import json
from pathlib import Path

from safetensors.numpy import load_file, save_file

from lab.planning import recipe_of
from trtbake.model.selection import INDEX
from trtbake.plan.survey import plan_all
from trtbake.recipe.pinning import PinResolver

# For each architecture, the config.json and the tensors' shapes that transformers saves.
SAVED = json.loads((Path(__file__).parents[1] / "data/tensors.json").read_text())


def plan_folder(folder, **settings):
    (outcome,) = plan_all([PinResolver(recipe_of(source=str(folder), **settings))], None)
    return outcome


def said(outcome, severity):
    return "\n".join(str(problem) for problem in outcome.problems if problem.severity == severity)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def edit_tensors(path, change):
    tensors = load_file(path)
    change(tensors)
    save_file(tensors, path, {"format": "pt"})


def rename_tensors(folder, rename):
    for path in folder.glob("*.safetensors"):
        save_file({rename(name): tensor for name, tensor in load_file(path).items()}, path, {"format": "pt"})
    if (index := folder / INDEX).exists():
        edit_json(index, lambda it: it.update(weight_map={rename(k): v for k, v in it["weight_map"].items()}))


def shard(folder, count=3):
    tensors, files = load_file(folder / "model.safetensors"), {}
    (folder / "model.safetensors").unlink()
    for number in range(count):
        file, names = f"model-{number + 1:05}-of-{count:05}.safetensors", sorted(tensors)[number::count]
        save_file({name: tensors[name] for name in names}, folder / file, {"format": "pt"})
        files |= dict.fromkeys(names, file)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder
