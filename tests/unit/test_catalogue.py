import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from lab.tools import CHECKOUT
from trtbake.errors import ProblemsFound, Refused
from trtbake.recipe import catalogue
from trtbake.recipe.project import resolvers_past_faults

ENTRY = "models:\n  m:\n    source: org/model\n"


def load(text):
    return catalogue.from_text(Path("models.yaml"), text)


def problems(text):
    with pytest.raises(ProblemsFound) as raised:
        load(text)
    return raised.value.problems


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("triton: 25.10", "25.10"),
        ("triton: r25.8", "25.08"),
        ("gpu: H100", ("h100-sxm-80gb",)),
        ("gpu: NVIDIA A100 80GB PCIe", ("a100-pcie-80gb",)),
        ("gpu: [L4, l4-24gb, RTX 4090]", ("l4-24gb", "rtx-4090")),
        ("quantization: FP8", "fp8"),
        ("quantization: INT4-AWQ", "int4_awq"),
        ("quantization: none", None),
        ("dtype: bf16", "bfloat16"),
        ("dtype: torch.float16", "float16"),
        ("max_seq_len: 8k", 8192),
        ("max_seq_len: 32,768", 32768),
        ("max_seq_len: '010'", 10),
        ("kv_cache_fraction: 85%", 0.85),
        ("streaming: No", False),
        ("revision: 1234e56", "1234e56"),
        ("served_names: gpt-4", ("gpt-4",)),
        ("max_layer_size: 2GiB", 2**31),
    ],
)
def test_values_mean_what_the_user_meant(line, meant):
    assert getattr(load(f"{ENTRY}    {line}\n").recipes["m"].settings, line.partition(":")[0]) == meant


@pytest.mark.parametrize(
    ("url", "revision"),
    [
        ("https://huggingface.co/org/my.model", None),
        ("https://huggingface.co/org/my.model/?library=transformers", None),
        ("hf.co/org/my.model.git", None),
        ("https://huggingface.co/org/my.model/tree/v2", "v2"),
        ("https://huggingface.co/org/my.model/blob/abc123/config.json", "abc123"),
        ("https://huggingface.co/org/my.model/tree/refs%2Fpr%2F3", "refs/pr/3"),
    ],
)
def test_a_pasted_hub_url(url, revision):
    settings = load(f"models:\n  m:\n    source: {url}\n").recipes["m"].settings
    assert (settings.source, settings.revision) == ("org/my.model", revision)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    (tmp_path / "models.yaml").write_bytes(f"{ENTRY}    license: café\n".replace("\n", newline).encode(encoding))
    assert catalogue.load(tmp_path / "models.yaml").recipes["m"].settings.license == "café"


def test_every_problem_is_reported_in_one_run_with_line_key_and_fix():
    found = problems(
        "defaults:\n  dtype: float8\nmodels:\n  a:\n    source: x/y\n    max_batchsize: 4\n    gpu: h10\n"
        "    source: x/z\n  B:\n    max_input_len: 10\n    extra_args: {biuld: []}\n"
    )
    assert [(p.location, p.model, p.field) for p in found] == [
        ("models.yaml:2", "", "defaults.dtype"),
        ("models.yaml:6", "a", "max_batchsize"),
        ("models.yaml:7", "a", "gpu"),
        ("models.yaml:8", "a", "source"),
        ("models.yaml:9", "B", "source"),
        ("models.yaml:9", "B", ""),
        ("models.yaml:10", "B", "max_input_len"),
        ("models.yaml:11", "B", "extra_args.biuld"),
    ]
    hints = ("float", "`max_batch_size`", "`h100`", "Remove", "Add `source`", "lower-case", "`max_seq_len`", "`build`")
    assert all(hint in problem.fix for hint, problem in zip(hints, found, strict=True))


@pytest.mark.parametrize(
    "line",
    [
        "triton: latest",
        "triton: 25.1",
        "max_batch_size: 0",
        "max_batch_size: 1.5",
        "max_seq_len: 8.192",
        "max_seq_len: [1]",
        "kv_cache_fraction: 90",
        "kv_cache_fraction: nan",
        "gpu: []",
        "gpu: [cpu, h100]",
        "gpu: t4",
        'license: "MIT\\nRUN reboot"',
        "base_image: img AS x",
        "revision: --upload-pack",
        "chat_template: missing.jinja",
        "extra_args: {build: --fast_build}",
        "checks: [{prompt: hello}]",
        "calibration: {column: text}",
    ],
)
def test_a_bad_value_names_its_key_and_line(line):
    (problem,) = problems(f"{ENTRY}    {line}\n")
    assert (problem.location, problem.field.partition(".")[0]) == ("models.yaml:4", line.partition(":")[0])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "expands"),
        ("models: &loop {m: *loop}", "expands"),
        ("models: &loop {<<: *loop}", "expands"),
        ("models: " + "[" * 1000 + "]" * 1000, "expands"),
        ("models:\n\tm: 1", "indented with a tab"),
        (f"```yaml\n{ENTRY}```", "Markdown fence"),
        ("version:\u00a01\nmodels: {}", "no-break space"),
        ("models: {}\n---\nmodels: {}", "not valid YAML"),
        ("models: \x01", "not valid YAML"),
        ("- a\n- b", "key: value"),
        ("version: 2", "newer"),
        ("models:\n  m: org/model", "keys of its own"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_catalogue(text, reason):
    assert reason in problems(text)[0].reason


def test_a_file_over_a_megabyte_is_refused(tmp_path):
    (tmp_path / "models.yaml").write_text(ENTRY + "#" * 1_000_000)
    with pytest.raises(Refused, match="larger than 1 MB"):
        catalogue.load(tmp_path / "models.yaml")


def test_defaults_anchors_and_an_empty_key():
    recipes = load(
        "defaults: {quantization: fp8, max_batch_size: 4}\nmodels:\n  a: &a {source: x/y, gpu: l4}\n"
        "  b:\n    gpu: h200\n    <<: *a\n    quantization:\n"
    ).recipes
    a, b = recipes["a"].settings, recipes["b"].settings
    assert (a.quantization, b.quantization, b.max_batch_size, b.source) == ("fp8", None, 4, "x/y")
    assert b.gpu == ("h200-sxm-141gb",)


def test_an_unlisted_gpu_can_be_described():
    recipe = load(f"gpus:\n  A30: {{capability: 8.0, sm_count: 56, memory_mib: 24576}}\n{ENTRY}    gpu: A30").recipes[
        "m"
    ]
    assert recipe.described_gpus[recipe.settings.gpu[0]].capability == (8, 0)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(Refused, match="Did you mean `smollm2-cpu`"):
        catalogue.load(CHECKOUT / "models.yaml").select(["smolm2-cpu"])


def test_the_generated_schema_and_reference_pages_are_current():
    check = [sys.executable, CHECKOUT / "scripts/write-reference", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_published_schema_accepts_the_catalogue():
    published = json.loads((CHECKOUT / "models.schema.json").read_text())
    jsonschema.validate(YAML().load(CHECKOUT / "models.yaml"), published)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"models": {"m": {"sorce": "x"}}}, published)


def test_a_faulty_entry_keeps_its_place_and_its_problems(tmp_path):
    (file := tmp_path / "models.yaml").write_text(
        f"{ENTRY}  typo: {{source: org/model, max_batch: 8, gpu: h1000}}\n  Bad Name: {{source: org/model}}\n"
        "  other: {source: org/model, gpu: l4}\n"
    )
    first, typo, named, other = resolvers_past_faults(file, None, None)
    assert (first.recipe.name, named.name, other.recipe.name) == ("m", "Bad Name", "other")
    assert {(p.field, p.location) for p in typo.problems} == {("gpu", f"{file}:4"), ("max_batch", f"{file}:4")}
    assert resolvers_past_faults(file, ["other"], None) == [other]
    assert resolvers_past_faults(file, ["typo"], None) == [typo]
    assert resolvers_past_faults(file, None, "h100") == [first, typo, named]


@pytest.mark.parametrize("fault", ["defaults: {dtype: wide}", "registy: ghcr.io/org", "    source: org/twice", "  ["])
def test_a_fault_of_the_whole_file_stops_every_entry(fault):
    with pytest.raises(ProblemsFound):
        catalogue.from_text(Path("models.yaml"), f"{ENTRY}{fault}\n", past_faults=True)
