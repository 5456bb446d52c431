"""`--patch` files as people write and save them."""

import pytest

from trtbake.deploy.patch import patched
from trtbake.errors import Refused
from unit.deploy.records import of_kind, pod_of, text_for

# What kubectl makes of each. An integration test holds this against the real one.
KUBECTL_READS = {
    "0400": 256,
    "0o400": 256,
    "-017": -15,
    "0x1F": 31,
    "0b101": 5,
    "1_000": 1000,
    "+5": 5,
    "0": 0,
    "09": 9,
    "1e3": 1000,
    "1.50": 1.5,
    ".5": 0.5,
    "2.": 2,
    "1e-7": 1e-7,
    "1e999": "1e999",
    "9007199254740993": 2**53 + 1,
    "no": False,
    "N": False,
    "OFF": False,
    "y": True,
    "Yes": True,
    "on": True,
    "nO": "nO",
    "tRUE": "tRUE",
    **{word: word for word in ("22:22", "1:30.5", "2026-01-02", "2026-01-02T03:04:05Z", "=", "_1", "0x", "1.2.3")},
    '"0400"': "0400",
    "'no'": "no",
    "!!str on": "on",
    '!!int "010"': 8,
    "|-\n    no": "no",
    "500m": "500m",
    "{on: 1, 010: 2, 'off': 3}": {"true": 1, "8": 2, "off": 3},
    "[~, Null, '~']": [None, None, "~"],
    "{<<: [&a {b: 1}, {b: 2, c: 3}], d: *a}": {"b": 1, "c": 3, "d": {"b": 1}},
}
PATCH = "kind: Deployment\nspec:\n  template:\n    spec:\n      priorityClassName: café\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "patch.yaml"


def patch_of_every_scalar():
    return "kind: Deployment\nvalues:\n" + "".join(f"  - {written}\n" for written in KUBECTL_READS)


def test_scalars_mean_what_they_mean_to_kubectl(file):
    file.write_text(patch_of_every_scalar())
    (result,) = patched([{"kind": "Deployment", "metadata": {"name": "a"}}], file)
    assert dict(zip(KUBECTL_READS, map(repr, result["values"]), strict=True)) == {
        written: repr(meant) for written, meant in KUBECTL_READS.items()
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        PATCH.replace("\n", "\r\n"),
        f"---\n# Nothing\n---\n{PATCH}...\n",
        '{\n\t"kind": "Deployment",\n\t"spec": {"template": {"spec": {"priorityClassName": "caf\\u00e9"}}}\n}',
    ],
)
def test_encodings_and_layouts(file, text, encoding):
    file.write_bytes(text.encode(encoding))
    (deployment,) = of_kind(text_for("kubernetes", patch=file), "Deployment")
    assert pod_of(deployment)["priorityClassName"] == "café"


def aliases(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases(12), "expands to over 100,000 values"),
        ("---\nkind: Deployment\n".join([aliases(4)] * 10), "expands to over 100,000 values"),
        ("spec: &loop {inner: *loop}", "20 levels"),
        ("spec: " + "[" * 5000, "20 levels"),
        (f"a: &a {'x' * 2000}\nb: [{'*a, ' * 1000}]", "expands to over 1 MB"),
        ("#" * 1_000_000, "larger than 1 MB"),
        ("spec: {}\nspec: {}", "patch.yaml:3: spec: appears twice"),
        ("spec:\n  replicas: .inf", "patch.yaml:3: spec.replicas: `.inf` is a number"),
        ("spec:\n\treplicas: 1", "patch.yaml:3: is not valid YAML: this line is indented with a tab"),
        (r'name: "\U00110000"', "is not valid YAML"),
        ("name: café", "patch.yaml:2: is not utf-8 text"),
    ],
    ids=lambda value: value[:20],
)
def test_the_catalogues_limits_and_messages_hold(file, text, message):
    file.write_text(f"kind: Deployment\n{text}", encoding="cp1252")
    with pytest.raises(Refused, match=message):
        text_for("kubernetes", patch=file)
