"""`bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from trtbake.cli import options
from trtbake.cli.remote import Ssh, far_arguments
from trtbake.errors import Refused
from trtbake.progress import print_table

if TYPE_CHECKING:
    from trtbake.serve.bench.result import Result

PAGE_FILE = "index.html"
FAR_BASELINE = ".baseline.json"


def bench(
    context: Context,
    image: Annotated[
        str, Argument(metavar="NAME|IMAGE|RESULT", help="An entry, an image, or a result.json to show or compare.")
    ],
    gpu: options.Gpu = None,
    ssh: Ssh = None,
    concurrency: Annotated[
        str | None, Option(metavar="N,...", help="Clients at once. Default: 1, 4, 16 and so on, to a full batch.")
    ] = None,
    input_tokens: Annotated[int, Option(min=1, help="The length of each prompt.")] = 200,
    output_tokens: Annotated[int, Option(min=2, help="The length of each answer.")] = 100,
    requests: Annotated[
        int | None, Option(min=1, help="Requests at each level. Default: 4 for each client, and at least 16.")
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder for the result and its page. Default: bench/NAME-TIME.")
    ] = None,
    baseline: Annotated[Path | None, Option(metavar="RESULT", help="An earlier result.json to compare with.")] = None,
    threshold: Annotated[
        float, Option(min=0, metavar="PERCENT", help="Fail if a figure is worse than the baseline by more.")
    ] = 10,
) -> None:
    """Measure throughput and latency with NVIDIA's AIPerf."""
    from trtbake.files import writing_to
    from trtbake.serve.bench import compare, result, sweep
    from trtbake.serve.subject import SubjectFinder

    earlier = result.read(baseline) if baseline else None
    if output and output.exists() and (output.is_file() or any(output.iterdir())):
        raise Refused(f"{output} is not empty", "Name a new folder with --output, so that no result is lost.")
    if image.endswith(".json"):
        if ssh is not None:
            raise Refused(f"{image} is a result, and showing it needs no other machine", "Drop --ssh.")
        _report(result.read(Path(image)), earlier, threshold, output)
        return
    shape = result.RequestLengths(input_tokens=input_tokens, output_tokens=output_tokens)
    levels = None if concurrency is None else sweep.parse_concurrencies(concurrency)
    if ssh is not None:
        from trtbake.oci.reference import Reference
        from trtbake.ship.remote.errand import Errand
        from trtbake.ship.remote.wire import RESULTS

        folder = output or _usual_folder(Reference.parse(image).repository.rpartition("/")[2])
        files = {FAR_BASELINE: baseline} if baseline else {}
        errand = Errand(host=ssh, file=context.obj, gpu=gpu, files=files, results=folder).about(image)
        raise Exit(errand.run(far_arguments(context, output=RESULTS, baseline=baseline and FAR_BASELINE)))
    with SubjectFinder(context.obj, gpu).find(image) as subject:
        levels = levels or sweep.usual_concurrencies(subject.manifest.max_batch_size)
        sweep.check_fits(shape, subject.manifest)
        if requests and requests < levels[-1]:
            raise Refused(
                f"{requests} requests can't keep {levels[-1]} clients busy", "Raise --requests, or leave it out."
            )
        if earlier:
            compare.check_comparable(earlier, shape, levels)
        folder = output or _usual_folder(subject.manifest.name)
        with writing_to(folder.parent):
            folder.mkdir(parents=True, exist_ok=True)
        _report(sweep.sweep(subject, shape, levels, requests, folder), earlier, threshold, folder)


def _usual_folder(name: str) -> Path:
    from datetime import UTC, datetime

    from trtbake.deploy.choices import as_name

    return Path("bench", f"{as_name(name)}-{datetime.now(UTC):%Y%m%d-%H%M%S}")


def _report(measured: "Result", baseline: "Result | None", threshold: float, folder: Path | None) -> None:
    from trtbake.files import write_atomically
    from trtbake.progress import say, warn
    from trtbake.serve.bench import compare, page, tables

    changes = compare.changes(baseline, measured, threshold) if baseline else []
    print_table(tables.level_rows(measured))
    if baseline:
        print()
        print_table(tables.change_rows(changes))
        if baseline.hardware != measured.hardware:
            warn(f"the baseline was measured on {baseline.hardware}, and this on {measured.hardware}")
    if folder:
        write_atomically(folder / PAGE_FILE, page.page(measured, baseline, changes))
        say(f"The page is {folder / PAGE_FILE}")
    compare.require_no_regression(changes, threshold)
