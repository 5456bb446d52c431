import json
import re

import pytest

from trtbake.errors import Refused, TrtbakeError
from trtbake.serve.bench import aiperf, page, sweep
from trtbake.serve.bench.result import Latency, Level, RequestLengths, Result, Speculation
from unit.deploy.records import record

SHAPE = RequestLengths(input_tokens=200, output_tokens=100)
OWN_PROMPTS = RequestLengths(input_tokens=None, output_tokens=100)
EAGLE = Speculation(method="eagle3", tokens=3, source="org/draft", lacks=["sampling", "penalties"])


def result(*, speed=1.0, delay=1.0, clients=(1, 4), prompts=None, length=100, **fields):
    def latency(milliseconds):
        return Latency(p50=milliseconds, p99=2 * milliseconds)

    levels = [
        Level(
            concurrency=count,
            requests=16,
            input_tokens=200,
            output_tokens=length,
            output_tokens_per_second=100 * count * speed,
            requests_per_second=count * speed,
            first_token=latency(20 * count * delay),
            between_tokens=latency(10),
            request=latency(1000 + count),
            prompts=prompts,
        )
        for count in clients
    ]
    words = dict.fromkeys(("image", "engine", "hardware", "aiperf", "measured_at"), "example")
    return Result(**{"version": 1, "shape": SHAPE, "levels": levels, **words, **fields})


def compare(project, now, *options, expect, before=None):
    # Without the fields that earlier releases didn't write.
    (project.folder / "old.json").write_text((before or result()).model_dump_json(exclude_defaults=True))
    (project.folder / "new.json").write_text(now if isinstance(now, str) else now.model_dump_json())
    return project.run("bench", "new.json", "--baseline", "old.json", *options, expect=expect)


def test_a_regression_past_the_threshold_fails_and_still_shows_the_figures(project):
    done = compare(project, result(speed=0.85), "--output", "out", expect=1)
    assert re.search(r"4 +tokens/s +400 +340 +-15.0% +worse", done.stdout)
    assert "2 of 6 figures are over 10% worse" in done.stderr
    assert 'class="worse"' in (project.folder / "out/index.html").read_text()
    assert "first token" in compare(project, result(delay=1.2), expect=1).stderr


def test_a_gain_or_a_loss_within_the_threshold_passes(project):
    assert "worse" not in compare(project, result(speed=0.85, delay=0.5), "--threshold", "20", expect=0).stdout


@pytest.mark.parametrize(
    ("now", "message"),
    [
        (result(shape=RequestLengths(input_tokens=9, output_tokens=9)), "--input-tokens 200 --output-tokens 100"),
        (result(clients=[8]), "--concurrency 1,4"),
        (result(version=2), "newer than this trtbake"),
        ("{", "is not a benchmark's result"),
    ],
    ids=["shape", "concurrency", "version", "damaged"],
)
def test_results_that_cant_be_compared_are_refused(project, now, message):
    done = compare(project, now, expect=2)
    assert message in done.stderr and not done.stdout


def test_a_comparison_shows_the_speculation_and_says_what_makes_it_unfair(project):
    now = result(speed=2, speculation=EAGLE, sampling=aiperf.SAMPLING, engine="another")
    done = compare(project, now, "--output", "out", expect=0)
    assert re.search(r"speculation +none +eagle3 by org/draft, 3 ahead", done.stdout)
    html = (project.folder / "out/index.html").read_text()
    assert "<dd>eagle3 by org/draft, 3 ahead</dd>" in html
    for words in ("sampling differs", "more than the speculation", "for: sampling, penalties", "--prompts FILE"):
        assert words in done.stderr and words in html


def test_real_prompts_are_compared_only_with_the_same_ones(project):
    def against_the_first(expect, **fields):
        now = result(**{"shape": OWN_PROMPTS, "prompts": "first", **fields})
        return compare(project, now, expect=expect, before=result(shape=OWN_PROMPTS, prompts="first")).stderr

    assert "warning" not in against_the_first(0, speculation=Speculation(method="ngram", tokens=4))
    assert "mean answer has 100 tokens, and this one's 80" in against_the_first(0, length=80)
    assert "had other prompts at concurrency 1" in against_the_first(2, prompts="second")
    assert "Measure with its --prompts" in against_the_first(2, shape=SHAPE, prompts=None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_level_gets_prompts_of_its_own_however_the_file_is_saved(tmp_path, encoding):
    texts = ["é", "a, b", "é", "c", "d", "e", "f", "g", "h"]
    files = {
        "p.txt": [*texts[:2], "", *texts[2:]],
        "p.jsonl": [json.dumps({"prompt": text}) for text in texts],
        "p.CSV": ["id,Prompt", *(f'1,"{text}"' for text in texts)],
    }
    for name, lines in files.items():
        (tmp_path / name).write_bytes("\r\n".join(lines).encode(encoding))
        plan = sweep.stages([1, 2], 2, tmp_path / name)
        assert [stage.prompts for stage in plan] == [["é", "a, b", "c"], ["d", "e", "f", "g"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt", "a\nb\na", "has 2 different prompts, and this sweep takes 17"),
        ("p.txt", "\n", "holds no prompt"),
        ("p.txt", None, "No such file"),
        ("p.jsonl", '{"text": "a"}', r"row 1 of .*p.jsonl has no column `prompt`"),
        ("p.json", "[", "p.json can't be read"),
        ("p.parquet", "", "is no file of prompts"),
    ],
)
def test_an_unusable_file_of_prompts_is_refused(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(Refused, match=message) as refusal:
        sweep.stages([1], None, tmp_path / name)
    assert "calibration" not in refusal.value.reason + refusal.value.fix


def test_answers_too_short_to_time_give_no_figure():
    report = {"request_count": {"avg": 16}, "output_sequence_length": {"min": 1, "max": 1}}
    with pytest.raises(TrtbakeError, match="no answer had a second token"):
        aiperf.level_from(report, concurrency=1, requests=16, shape=OWN_PROMPTS)


def test_an_earlier_result_is_never_overwritten(project):
    assert "is not empty" in compare(project, result(), "--output", ".", expect=2).stderr


def test_the_page_stands_alone_escapes_text_and_keeps_points_inside_the_plot():
    html = page.page(result(image="<script>"), result(speed=3, clients=(1, 4, 64)))
    assert not re.search(r"<script|<link|src=|href=|url\(", html)
    points = [(float(x), float(y)) for x, y in re.findall(r'cx="(.+?)" cy="(.+?)"', html)]
    assert len(points) == 2 * 5
    assert all(page.LEFT <= x <= page.RIGHT and page.TOP <= y <= page.BOTTOM for x, y in points)


@pytest.mark.parametrize(("batch", "levels"), [(1, [1]), (8, [1, 4, 8]), (64, [1, 4, 16, 64])])
def test_the_usual_sweep_ends_at_a_full_batch(batch, levels):
    assert sweep.usual_concurrencies(batch) == levels


@pytest.mark.parametrize("text", ["", "0", "1,,2", "-1", "many"])
def test_bad_concurrencies_are_refused(text):
    with pytest.raises(Refused, match="1,4,16"):
        sweep.parse_concurrencies(text)


def test_a_shape_over_the_context_is_refused():
    with pytest.raises(Refused, match="8192 with the answer"):
        sweep.check_fits(RequestLengths(input_tokens=8000, output_tokens=500), record().manifest)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"request_count": {"avg": 15}, "error_summary": [{"error_details": {"message": "busy"}}]}, "1 of 16.*busy"),
        ({"request_count": {"avg": 16}, "output_sequence_length": {"min": 300, "max": 300}}, "instead of 100"),
    ],
)
def test_failed_requests_or_echoed_prompts_give_no_figure(report, message):
    with pytest.raises(TrtbakeError, match=message):
        aiperf.level_from(report, concurrency=1, requests=16, shape=SHAPE)
