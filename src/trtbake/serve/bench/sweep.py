"""Start a server, and measure it at one concurrency after another."""

import os
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from trtbake import progress
from trtbake.errors import Refused, TrtbakeError
from trtbake.files import fingerprint, json_text, write_atomically
from trtbake.oci.reference import pinned
from trtbake.recipe.gpu_choice import host_devices
from trtbake.serve import server
from trtbake.serve.adapters import model_to_ask
from trtbake.serve.bench import aiperf, prompts
from trtbake.serve.bench.result import FORMAT_VERSION, Level, RequestLengths, Result, Speculation
from trtbake.serve.client import BadAnswer, Client, NoChatTemplate
from trtbake.serve.endpoint import Endpoint
from trtbake.serve.launchers import Container, Subject
from trtbake_server.host import best_first
from trtbake_server.manifest import Manifest

RESULT_FILE = "result.json"
STEP = 4
REQUESTS_PER_CLIENT = 4
FEWEST_REQUESTS = 16


def parse_concurrencies(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and int(word) for word in words):
        raise Refused(f"--concurrency: `{text}` is not a list of positive numbers", "Write it as 1,4,16.")
    return sorted(set(map(int, words)))


def usual_concurrencies(max_batch_size: int) -> list[int]:
    """From one client to a full batch."""
    powers = (STEP**exponent for exponent in range(max_batch_size.bit_length()))
    return [*(clients for clients in powers if clients < max_batch_size), max_batch_size]


@dataclass(frozen=True)
class Stage:
    """One level, before it is measured."""

    clients: int
    requests: int
    prompts: Sequence[str] = ()

    @property
    def prompts_hash(self) -> str | None:
        return fingerprint(self.prompts) if self.prompts else None


def stages(concurrencies: Sequence[int], requests: int | None, prompt_file: Path | None) -> list[Stage]:
    if requests and requests < concurrencies[-1]:
        fix = "Raise --requests, or leave it out."
        raise Refused(f"{requests} requests can't keep {concurrencies[-1]} clients busy", fix)
    counts = {clients: requests or max(FEWEST_REQUESTS, REQUESTS_PER_CLIENT * clients) for clients in concurrencies}
    texts = prompts.shared_out(prompt_file, counts) if prompt_file else {}
    return [Stage(clients, count, texts.get(clients, ())) for clients, count in counts.items()]


def check_fits(shape: RequestLengths, manifest: Manifest) -> None:
    # The tokenizer may put a BOS before the prompt.
    prompt = (shape.input_tokens or 1) + 1
    if prompt > manifest.max_prompt_tokens or prompt + shape.output_tokens > manifest.max_seq_len:
        raise Refused(
            f"{shape} don't fit: the image takes {manifest.max_prompt_tokens} tokens in a prompt, "
            f"and {manifest.max_seq_len} with the answer",
            "Lower --input-tokens or --output-tokens.",
        )


def _hardware(manifest: Manifest) -> str:
    processor = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"
    if not (gpu := manifest.gpu):
        return processor
    if not (able := best_first(devices := host_devices(), gpu)):
        return f"{processor}; this host's driver names no GPU"
    return f"{manifest.gpus} x {devices[able[0]].name}, {processor}"


def _image(subject: Subject) -> str:
    if isinstance(subject, Container):
        return pinned(subject.name, subject.workload.record.digest)
    return f"{subject.name}, as local processes"


def _engine(manifest: Manifest) -> str:
    precision = manifest.quantization or manifest.dtype
    return f"{manifest.toolchain} {manifest.release}, {precision}, batches of up to {manifest.max_batch_size}"


def _has_chat_template(client: Client) -> bool:
    try:
        client.chat("Hi", 1)
    except NoChatTemplate:
        return False
    except BadAnswer as error:
        raise TrtbakeError(str(error), "See what `verify` says of this image.") from error
    return True


def sweep(subject: Subject, shape: RequestLengths, plan: Sequence[Stage], adapter: str | None, folder: Path) -> Result:
    """result.json is written after each level, so a later failure loses none."""
    manifest, python, levels = subject.manifest, aiperf.installed(), list[Level]()
    started = datetime.now(UTC).isoformat(timespec="seconds")
    with tempfile.TemporaryDirectory(prefix="trtbake-") as scratch:
        tokenizer = subject.tokenizer(Path(scratch))
        with server.running(subject.launch(endpoint := Endpoint())) as running:
            with progress.step(f"Starting {manifest.name}"):
                running.wait_until_ready()
            chats = shape.input_tokens is None and _has_chat_template(running.client)
            load = aiperf.Load(endpoint.url("openai"), model_to_ask(manifest, adapter), tokenizer, shape, chats)
            for stage in plan:
                clients, count, hashed = stage.clients, stage.requests, stage.prompts_hash
                place = folder.absolute() / f"aiperf-{clients}"
                with progress.step(f"Measuring {count} requests, {clients} at a time"):
                    try:
                        report = aiperf.profile(python, load.arguments(clients, count, place), place, stage.prompts)
                    finally:
                        if running.process.poll():
                            raise running.ended()
                levels.append(
                    aiperf.level_from(report, concurrency=clients, requests=count, shape=shape, prompts=hashed)
                )
                result = Result(
                    version=FORMAT_VERSION,
                    image=_image(subject),
                    engine=_engine(manifest),
                    hardware=_hardware(manifest),
                    aiperf=report["aiperf_version"],
                    measured_at=started,
                    shape=shape,
                    levels=levels,
                    adapter=adapter,
                    speculation=Speculation(**asdict(manifest.speculation)) if manifest.speculation else None,
                    sampling=aiperf.SAMPLING,
                )
                write_atomically(folder / RESULT_FILE, json_text(result.model_dump()))
    return result
