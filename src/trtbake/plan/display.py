"""Plans for people."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from trtbake.files import size_text
from trtbake.model.model import Model
from trtbake.plan import report
from trtbake.plan.advice import has_small_cache
from trtbake.plan.alternatives import alternatives
from trtbake.plan.fixes import describe
from trtbake.plan.layers import estimate, way_around_splitting
from trtbake.plan.plan import Plan
from trtbake.plan.survey import Outcome, Unplanned
from trtbake.progress import table_lines
from trtbake.toolchains.design import EngineDesign, Memory

BAR_WIDTH = 60


def show(outcomes: Sequence[Outcome], *, with_alternatives: bool = False) -> None:
    console = Console(soft_wrap=True, highlight=False)
    blocks = [Text("\n").join(_lines(outcome, with_alternatives)) for outcome in outcomes]
    console.print(Text("\n\n").join(blocks))


def _lines(outcome: Outcome, with_alternatives: bool) -> Iterator[Text]:
    if isinstance(outcome, Unplanned):
        yield Text.assemble((outcome.name, "bold"), ": ", ("can't be planned", "red"))
    else:
        target = outcome.target
        count = f"{target.ranks} x " if target.ranks > 1 else ""
        verdict = ("fits", "green") if outcome.ok else ("refused", "red")
        yield Text.assemble((target.recipe.name, "bold"), f" on {count}{target.gpu.name}: ", verdict)
        if outcome.design:
            yield from _design_lines(outcome, outcome.design)
    for problem in outcome.problems:
        yield Text(textwrap.indent(str(problem), "  "), "red" if problem.severity == "error" else "yellow")
    if with_alternatives and isinstance(outcome, Plan):
        yield from _alternative_lines(outcome)


def _alternative_lines(plan: Plan) -> Iterator[Text]:
    if not (ways := alternatives(plan)):
        yield Text("  alternatives: no number of these GPUs and no quantization makes this entry work")
        return
    rows = [("GPUS", "WEIGHTS", "CACHE", "CACHE TOKENS", "CONTEXT", "FULL REQUESTS", "PREFIX CACHING", "CHANGE")]
    for way in ways:
        design, precision = way.plan.accepted, way.plan.accepted.precision
        rows.append(
            (
                str(way.plan.target.serving_gpus or "-"),
                precision.quantization or precision.dtype,
                precision.kv_cache_dtype or precision.dtype,
                f"{design.memory.kv_cache_tokens:,}" + " (small)" * has_small_cache(way.plan),
                f"{design.limits.max_seq_len:,}",
                f"{design.full_requests:,}",
                "on" if way.plan.prefix_caching else "off",
                describe(way.change).replace("`", "") or "(this entry)",
            )
        )
    yield Text("  alternatives", "dim")
    yield from (Text(f"    {line}") for line in table_lines(rows))


def _row(label: str, content: str | Text) -> Text:
    return Text.assemble((f"  {label:<10}", "dim"), content)


def _design_lines(plan: Plan, design: EngineDesign) -> Iterator[Text]:
    target, memory, precision = plan.target, design.memory, design.precision
    toolchain = target.toolchain
    formats = [precision.dtype, precision.quantization and f"{precision.quantization} weights"]
    formats.append(precision.kv_cache_dtype and f"{precision.kv_cache_dtype} KV cache")
    size = f"{target.shape.parameters / 1e9:.2f} B parameters"
    yield _row("model", ", ".join(filter(None, [target.recipe.source, size, *formats])))
    if target.model.merged:
        yield _row("", f"an adapter, merged into {target.model.snapshot.source}")
    yield _row("weights", _weights_text(target.model))
    if target.adapters:
        yield from _adapter_lines(plan, memory)
    if guessing := design.speculation:
        draft = f" by {guessing.source}" if guessing.source else ""
        lacks = f"; requests can't have {', '.join(guessing.lacks)}" if guessing.lacks else ""
        yield _row("guesses", f"{guessing.method}, up to {guessing.tokens} tokens ahead{draft}{lacks}")
    yield _row("release", f"{toolchain.engine} on Triton {target.release}")
    yield _row("", design.evidence)
    if driver := toolchain.driver(target.settings):
        listed = f"NVIDIA lists {driver.listed} for CUDA {driver.cuda}"
        yield _row("driver", f"{driver.oldest} or later; {listed}")
    chosen = report.chosen_limits(plan, design)
    limits = (f"{key} {value}{' (chosen)' * (key in chosen)}" for key, value in asdict(design.limits).items())
    yield _row("limits", ", ".join(limits))
    yield from _memory_lines(memory, "each GPU" if toolchain.serves_on_gpu else "memory")
    yield _row("KV cache", f"{memory.kv_cache_tokens:,} tokens, or {design.full_requests:,} full-length requests")
    yield _row("context", f"{design.limits.max_seq_len:,} of the model's {target.shape.context:,} tokens")
    why_not = f": {design.reuse_obstacle.reason}" if design.reuse_obstacle else ", as the entry says"
    yield _row("prefixes", "prefix caching is " + ("on" if plan.prefix_caching else f"off{why_not}"))
    needs = f"{size_text(memory.build_host_memory)} of host memory and {size_text(plan.build_disk)} of disk"
    if memory.quantizing_gpu_memory:
        needs = f"{size_text(memory.quantizing_gpu_memory)} of GPU memory to quantize, {needs}"
    yield _row("build", f"about {needs}")
    base = (
        f" on a base of {size_text(design.base_image_bytes)}"
        if design.base_image_bytes
        else ", besides Triton and the base"
    )
    contents = "weights" if design.shards else "engine"
    yield _row("image", f"about {size_text(memory.engine_all_ranks)} of {contents}{base}")
    if plan.ok:
        yield from _layer_lines(plan)
        yield _row("engine", plan.engine_key[:12] + ("" if report.is_locked(plan) else " (provisional until locked)"))
        for step in design.steps:
            yield _row(step.name, shlex.join(step.command))


def _adapter_lines(plan: Plan, memory: Memory) -> Iterator[Text]:
    target = plan.target
    yield _row("adapters", ", ".join(f"{name} (rank {adapter.rank})" for name, adapter in target.adapters.items()))
    if target.toolchain.merges_adapters:
        yield _row("", f"each is a merged copy of {size_text(memory.weights)}")
    else:
        built = f"built for ranks up to {target.settings.max_adapter_rank}"
        yield _row("", f"{built}; they take {size_text(memory.adapters_host)} of host memory")


def _weights_text(model: Model) -> str:
    if model.comparison:
        return f"{len(model.comparison.stored):,} tensors, compared with config.json"
    if any(name.endswith(".safetensors") for name in model.weight_files):
        return "not read yet; a build compares them with config.json before it converts them"
    return "not compared with config.json: that needs safetensors"


def _layer_lines(plan: Plan) -> Iterator[Text]:
    expected = estimate(plan)
    sizes, limit = expected.engine_layers, expected.limit
    engine = f", {len(sizes)} of them engine layers of up to {size_text(max(sizes))}" if sizes else ""
    yield _row("layers", f"{expected.added_layers} added{engine}; at most {size_text(limit.size)} ({limit.origin})")
    if expected.join_bytes:
        cost = f"{size_text(expected.join_bytes)} of scratch space or memory"
        yield _row("split", f"a pushed image joins its engine at each start, which takes {cost} until it is loaded")
        if advice := way_around_splitting(plan):
            yield _row("", advice)


def _memory_lines(memory: Memory, label: str) -> Iterator[Text]:
    parts = [
        ("W", "weights", memory.weights, "blue"),
        ("L", "LoRA adapters", memory.adapters, "magenta"),
        ("A", "activations and runtime (estimate)", memory.activations + memory.overhead, "yellow"),
        ("K", "KV cache", memory.kv_cache, "green"),
    ]
    scale = max(memory.capacity, sum(part[2] for part in parts))
    bar, filled = Text("["), 0
    for letter, _, size, colour in parts:
        filled += size
        bar.append(letter * (round(BAR_WIDTH * filled / scale) - len(bar) + 1), colour)
    bar.append("." * (BAR_WIDTH + 1 - len(bar)) + f"] {memory.capacity / 2**30:.1f} GiB")
    yield _row(label, bar)
    legend = (
        Text.assemble((letter, colour), f" {name} {size / 2**30:.1f} GiB")
        for letter, name, size, colour in parts
        if size
    )
    yield _row("", Text(", ").join(legend))
