"""Drafts for plans of the PyTorch backend: only a configuration, like the models beside them."""

from dataclasses import replace

from lab.planned_adapters import with_adapters
from lab.planning import USUAL_FILES, model_of, recipe_of
from trtbake.model.draft import Draft
from trtbake.model.snapshot import PinnedFile, Snapshot
from trtbake.plan.planner import make_plans

HEAD_FILES = ("config.json", "pytorch_model.bin")


def head_config(shape, **changes):
    """An EAGLE3 head for a model of that shape, with the keys that published ones have."""
    return {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "torch_dtype": "float16",
        "num_hidden_layers": 1,
        "hidden_size": shape.hidden,
        "intermediate_size": 4 * shape.hidden,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_size,
        "vocab_size": shape.vocabulary,
        "draft_vocab_size": min(32000, shape.vocabulary),
        "max_position_embeddings": 128,
        **changes,
    }


def draft_of(config, files=None, version="0"):
    files = files or (HEAD_FILES if "draft_vocab_size" in config else USUAL_FILES)
    pinned = dict.fromkeys(files, PinnedFile(digest=f"sha256:{version * 64}"))
    return Draft(Snapshot(source="org/draft", commit="1" * 40, files=pinned), None, config)


def pytorch_plan(documents, draft=None, adapter=None, **settings):
    """`adapter` has the arguments of `header_adapter`, for each of the entry's `adapters`."""
    model = with_adapters(model_of(documents), settings.get("adapters"), **adapter or {})
    return make_plans(recipe_of(**{"backend": "pytorch", **settings}), replace(model, draft=draft))[0]
