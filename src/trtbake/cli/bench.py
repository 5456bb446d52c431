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
FAR_PROMPTS = ".prompts"
USUAL_INPUT_TOKENS = 200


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
    input_tokens: Annotated[int, Option(min=1, help="The length of each prompt.")] = USUAL_INPUT_TOKENS,
    output_tokens: Annotated[int, Option(min=2, help="The length of each answer.")] = 100,
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="Real prompts to send. Their answers may end before --output-tokens.")
    ] = None,
    adapter: Annotated[str | None, Option(metavar="NAME", help="Measure this adapter instead of the base.")] = None,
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
    from trtbake.serve.adapters import model_to_ask
    from trtbake.serve.bench import compare, result, sweep
    from trtbake.serve.bench.prompts import read as read_prompts
    from trtbake.serve.subject import SubjectFinder

    earlier = result.read(baseline) if baseline else None
    if output and output.exists() and (output.is_file() or any(output.iterdir())):
        raise Refused(f"{output} is not empty", "Name a new folder with --output, so that no result is lost.")
    if image.endswith(".json"):
        if ssh is not None:
            raise Refused(f"{image} is a result, and showing it needs no other machine", "Drop --ssh.")
        _report(result.read(Path(image)), earlier, threshold, output)
        return
    if prompts:
        if input_tokens != USUAL_INPUT_TOKENS:
            raise Refused("--prompts are sent at their own length", "Drop --input-tokens.")
        # Refused now, and not after a build.
        read_prompts(prompts, 1)
    shape = result.RequestLengths(input_tokens=None if prompts else input_tokens, output_tokens=output_tokens)
    levels = None if concurrency is None else sweep.parse_concurrencies(concurrency)
    if ssh is not None:
        from trtbake.oci.reference import Reference
        from trtbake.ship.remote.errand import Errand
        from trtbake.ship.remote.wire import RESULTS

        folder = output or _usual_folder(Reference.parse(image).repository.rpartition("/")[2])
        far_prompts = f"{FAR_PROMPTS}{prompts.suffix if prompts else ''}"
        files = {name: path for name, path in ((FAR_BASELINE, baseline), (far_prompts, prompts)) if path}
        errand = Errand(host=ssh, file=context.obj, gpu=gpu, files=files, results=folder).about(image)
        there = {"baseline": baseline and FAR_BASELINE, "prompts": prompts and far_prompts}
        raise Exit(errand.run(far_arguments(context, output=RESULTS, **there)))
    with SubjectFinder(context.obj, gpu).find(image) as subject:
        model_to_ask(subject.manifest, adapter)
        sweep.check_fits(shape, subject.manifest)
        plan = sweep.stages(levels or sweep.usual_concurrencies(subject.manifest.max_batch_size), requests, prompts)
        if earlier:
            compare.check_comparable(earlier, shape, {stage.clients: stage.prompts_hash for stage in plan})
        folder = output or _usual_folder(subject.manifest.name)
        with writing_to(folder.parent):
            folder.mkdir(parents=True, exist_ok=True)
        _report(sweep.sweep(subject, shape, plan, adapter, folder), earlier, threshold, folder)


def _usual_folder(name: str) -> Path:
    from datetime import UTC, datetime

    from trtbake.deploy.choices import as_name

    return Path("bench", f"{as_name(name)}-{datetime.now(UTC):%Y%m%d-%H%M%S}")


def _report(measured: "Result", baseline: "Result | None", threshold: float, folder: Path | None) -> None:
    from trtbake.files import write_atomically
    from trtbake.progress import say, warn
    from trtbake.serve.bench import compare, page, tables
    from trtbake.serve.bench.caveats import caveats

    changes = compare.changes(baseline, measured, threshold) if baseline else []
    print_table(tables.level_rows(measured))
    if baseline:
        print()
        print_table(tables.change_rows(baseline, measured, changes))
    elif measured.speculation:
        say(f"Speculation: {measured.speculation}")
    for caveat in caveats(measured, baseline):
        warn(caveat)
    if folder:
        write_atomically(folder / PAGE_FILE, page.page(measured, baseline, changes))
        say(f"The page is {folder / PAGE_FILE}")
    compare.require_no_regression(changes, threshold)
