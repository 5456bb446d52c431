import json

import pytest

from integration.shipping.models import CHECKS, parrot
from lab.adapters import random_adapter
from lab.tiny_model import CONFIG


@pytest.mark.slow
def test_verify_reports_each_adapter_with_or_without_a_check(project, apt_image):
    # Too faint to change an answer.
    adapters = {name: random_adapter(project.folder / name, CONFIG, lora_alpha=1e-6) for name in "abc"}
    checks = [*CHECKS, CHECKS[0] | {"adapter": "a"}, CHECKS[0] | {"adapter": "b", "contains": "Oslo"}]
    entry = {"source": parrot(project.folder / "parrot"), "gpu": "cpu", "adapters": adapters, "checks": checks}
    done = project.write({"m": entry}).run("verify", "m", "--only=adapters", "--only=answers", "--json", expect=1)
    report = json.loads(done.stdout)
    found = {check["name"]: check["status"] for check in report["checks"] if check["status"] != "skipped"}
    passed = dict.fromkeys(("ready", "isolated", "answers", "adapter:a", "adapter:c"), "passed")
    assert (report["format"], found) == (1, passed | {"adapter:b": "failed"})
