import re
from pathlib import Path

import pytest

from lab.tools import CHECKOUT
from trtbake.errors import ProblemsFound
from trtbake.recipe import catalogue, schema
from trtbake.recipe.foreign_keys import FOREIGN_KEYS, RENAMED


def fix_for(text):
    with pytest.raises(ProblemsFound) as raised:
        catalogue.from_text(Path("models.yaml"), text)
    (problem,) = raised.value.problems
    return problem.fix


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("max_num_seqs", "`max_batch_size`"),
        ("max_num_seq", "`max_batch_size`"),
        ("gpu_memory_utilization", "`kv_cache_fraction`, which differs"),
        ("max_model_len", "`max_seq_len`"),
        ("max_num_batched_tokens", "`max_num_tokens`"),
        ("tensor_parallel_size", "`tensor_parallel`"),
        ("enable_prefix_caching", "`prefix_caching`"),
        ("no_enable_prefix_caching", "`prefix_caching: false`"),
        ("served_model_name", "`served_names`"),
        ("enforce_eager", "no such key"),
        ("api_key", "TRTBAKE_API_KEY"),
    ],
)
def test_a_name_of_vllms_is_pointed_to_ours_in_every_spelling_and_place(key, hint):
    for spelling in (key, key.replace("_", "-"), f"--{key.replace('_', '-')}", key.upper()):
        assert hint in fix_for(f"models:\n  m:\n    source: a/b\n    {spelling}: 1\n")
        assert hint in fix_for(f"defaults: {{{spelling}: 1}}\n")
    assert hint in fix_for(f"models:\n  m: {{source: a/b, gpu: l4, overrides: {{l4: {{{key}: 1}}}}}}\n")


def test_dashes_and_the_top_level():
    assert fix_for("defaults: {kv-cache-dtype: fp8}") == "Did you mean `kv_cache_dtype`?"
    assert re.search("`max_batch_size`.* Indent it", fix_for("max-num-seqs: 4"))
    assert re.search("`trust_remote_code`.* Indent it", fix_for("trust-remote-code: true"))


def test_the_advice_names_only_what_exists():
    assert not FOREIGN_KEYS.keys() & schema.Settings.model_fields.keys()
    assert {re.search(r"`(\w+)", advice)[1] for advice in RENAMED.values()} <= schema.Settings.model_fields.keys()
    manual = (CHECKOUT / "docs/image.md").read_text()
    assert all(f"`{name}`" in manual for name in re.findall(r"TRTBAKE_\w+", " ".join(FOREIGN_KEYS.values())))
