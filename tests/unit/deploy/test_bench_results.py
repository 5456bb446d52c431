import re

import pytest

from trtbake.errors import Refused, TrtbakeError
from trtbake.serve.bench import aiperf, page, sweep
from trtbake.serve.bench.result import Latency, Level, RequestLengths, Result
from unit.deploy.records import record

SHAPE = RequestLengths(input_tokens=200, output_tokens=100)


def result(*, speed=1.0, delay=1.0, clients=(1, 4), **fields):
    def latency(milliseconds):
        return Latency(p50=milliseconds, p99=2 * milliseconds)

    levels = [
        Level(
            concurrency=count,
            requests=16,
            input_tokens=200,
            output_tokens=100,
            output_tokens_per_second=100 * count * speed,
            requests_per_second=count * speed,
            first_token=latency(20 * count * delay),
            between_tokens=latency(10),
            request=latency(1000 + count),
        )
        for count in clients
    ]
    words = dict.fromkeys(("image", "engine", "hardware", "aiperf", "measured_at"), "example")
    return Result(**{"version": 1, "shape": SHAPE, "levels": levels, **words, **fields})


def compare(project, now, *options, expect):
    (project.folder / "old.json").write_text(result().model_dump_json())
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
