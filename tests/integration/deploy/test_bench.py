import json

import pytest

from lab.project import SMOLLM2
from lab.services import free_port


@pytest.mark.slow
def test_bench_measures_the_cpu_image_and_counts_only_generated_tokens(project, apt_image):
    """By its entry's name, under which it is not built yet, and with a registry that doesn't answer."""
    project.write(
        {"smollm2-cpu": {"source": SMOLLM2, "gpu": "cpu", "quantization": "int8"}}, registry=f"127.0.0.1:{free_port()}"
    )
    shape = ("--input-tokens", 20, "--output-tokens", 8)
    done = project.run("bench", "smollm2-cpu", "--concurrency", 2, "--requests", 4, *shape, "--output", "out")
    (level,) = json.loads((project.folder / "out/result.json").read_text())["levels"]
    assert level["output_tokens"] == 8 and level["input_tokens"] == pytest.approx(20, abs=1)
    assert level["output_tokens_per_second"] == pytest.approx(8 * level["requests_per_second"])
    assert done.stdout.splitlines()[1].split()[:2] == ["2", "4"]
    assert (project.folder / "out/index.html").read_text().count("<circle") == 2


@pytest.mark.slow
def test_bench_measures_an_image_of_the_pytorch_backend(project, pytorch_image):
    shape = ("--input-tokens", 20, "--output-tokens", 8)
    project.run("bench", pytorch_image(), "--concurrency", 4, "--requests", 8, *shape, "--output", "out")
    (level,) = json.loads((project.folder / "out/result.json").read_text())["levels"]
    assert level["output_tokens"] == 8 and level["input_tokens"] == pytest.approx(20, abs=1)


@pytest.mark.slow
def test_bench_sends_each_of_the_users_prompts_once_through_the_chat_template(project, cpu_image):
    (project.folder / "prompts.txt").write_text("\n".join(f"Tell a{' long' * count} story." for count in range(8)))
    options = ("--concurrency", 2, "--requests", 4, "--output-tokens", 6, "--output", "out")
    project.run("bench", cpu_image, "--prompts", "prompts.txt", *options)
    (level,) = json.loads((project.folder / "out/result.json").read_text())["levels"]
    assert level["output_tokens"] == 6 and level["prompts"]
    records = map(json.loads, (project.folder / "out/aiperf-2/profile_export.jsonl").read_text().splitlines())
    lengths = [record["metrics"]["input_sequence_length"]["value"] for record in records]
    # With the two that warm up. The template adds a system message.
    assert len(set(lengths)) == len(lengths) == 6 and min(lengths) > 20
