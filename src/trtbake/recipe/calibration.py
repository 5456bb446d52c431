"""Sample text for quantization. It is fetched on the host, because the compiler has no network."""

from collections.abc import Collection
from pathlib import Path

from trtbake.compiler.program.calibration import read_samples
from trtbake.errors import Refused
from trtbake.model import fetch, folder
from trtbake.model.snapshot import BadModel, Snapshot
from trtbake.recipe.schema import Calibration

# What NVIDIA's tools download when they are given nothing.
DEFAULT = Calibration(source="abisee/cnn_dailymail", subset="3.0.0", column="article")
FORMATS = (".jsonl", ".parquet", ".csv", ".json", ".txt")
# A JSON array is read whole, so a larger one is left to the compiler.
MOST_JSON_BYTES_TRIED = 20_000_000


def choose_file(names: Collection[str], calibration: Calibration) -> str:
    """One shard of the training split, which holds far more rows than calibration reads."""
    prefix = f"{calibration.subset}/" if calibration.subset else ""
    usable = [name for name in names if name.lower().endswith(FORMATS) and f"/{prefix}" in f"/{name}"]
    usable = [name for name in usable if not Path(name).name.startswith(("dataset_info", "."))]
    if not usable:
        raise BadModel(
            f"{calibration.source} has no {', '.join(FORMATS)} file{prefix and f' under {prefix}'}",
            "Check `calibration.subset`, or name a file with one text per row.",
        )
    # The choice is part of engine keys, so a README.TXT or train.CSV does not displace a file in lower case.
    usable = [name for name in usable if name.endswith(FORMATS)] or usable
    return min(usable, key=lambda name: ("train" not in name, FORMATS.index(Path(name).suffix.lower()), name))


def local_file(path: Path, calibration: Calibration) -> Path:
    if not path.exists():
        raise BadModel(f"{path} does not exist", "Name a file relative to models.yaml, or a Hub data set.")
    if path.is_file():
        return path.with_name(choose_file([path.name], calibration.model_copy(update={"subset": None})))
    return path / choose_file([str(file.relative_to(path)) for file in path.rglob("*")], calibration)


def _try_reading(file: Path, calibration: Calibration) -> None:
    """The compiler would find a fault only after the weights are downloaded. Parquet needs its pyarrow."""
    kind = file.suffix.lower()
    if kind == ".parquet" or (kind == ".json" and file.stat().st_size > MOST_JSON_BYTES_TRIED):
        return
    try:
        read_samples(file, calibration.column, calibration.samples)
    except Refused as error:
        raise BadModel(f"{file}: {error.reason}", error.fix) from None


def resolve(calibration: Calibration, path: Path | None, *, hash_everything: bool) -> Snapshot:
    if path:
        file = local_file(path, calibration)
        _try_reading(file, calibration)
        files = folder.pin({file.name: file}, hash_everything=hash_everything)
        return Snapshot(source=calibration.source, files=files)
    from trtbake.model import hub

    found = hub.resolve(
        calibration.source,
        calibration.revision,
        lambda names, _: [choose_file(names, calibration)],
        "dataset",
    )
    return found.model_copy(update={"subset": calibration.subset})


def data_file(calibration: Calibration, path: Path | None, snapshot: Snapshot) -> Path:
    if path:
        return local_file(path, calibration)
    (file,) = fetch.hub_files(snapshot, snapshot.files, "dataset").values()
    return file
