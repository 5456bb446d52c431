"""A bundle whose engine is real weights, and the base that it goes on."""

import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import measuring
from huggingface_hub import hf_hub_download

from lab.daemon import docker_daemon
from lab.project import SMOLLM2
from lab.python_base import load_python_base
from unit.shipping.samples import sample_base, sample_bundle

ENGINE = "engine/rank0.engine"


@dataclass(frozen=True)
class Bench:
    folder: Path
    size: int

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def engine(self) -> Path:
        return self.bundle / ENGINE

    @property
    def splitting_limit(self) -> int:
        return self.size - 1

    def settle(self) -> None:
        measuring.settle(self.size, self.engine)


@contextmanager
def prepared(asked: Namespace, gb: float) -> Iterator[Bench]:
    """The weights are repeated to the size. No compressor here looks back as far as one repetition."""
    weights = asked.weights or Path(hf_hub_download(SMOLLM2, "model.safetensors"))
    with tempfile.TemporaryDirectory(prefix="shipping-", dir=asked.folder) as folder:
        bench = Bench(Path(folder), int(gb * measuring.GB))
        sample_base(bench.folder / "base")
        sample_bundle(bench.bundle)
        with bench.engine.open("wb") as engine:
            while engine.tell() < bench.size:
                with weights.open("rb") as source:
                    shutil.copyfileobj(source, engine, 8 << 20)
            engine.truncate(bench.size)
        yield bench


def push_base(address: str) -> str:
    """A base with Python. The classic store pushes it in gzip, as bases are."""
    with docker_daemon(current=False) as daemon:
        daemon("tag", load_python_base(daemon), base := f"{address}/base:1")
        daemon("push", "--quiet", base)
    return base
