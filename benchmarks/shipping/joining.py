"""Join an engine's pieces, with no container around it."""

import json
import os
import subprocess
from argparse import Namespace

from measuring import WORKER, Measurement, show, timed
from workbench import prepared

from unit.shipping.samples import packed, sample_base


def compare_joining(asked: Namespace) -> None:
    """The entrypoint's join beside `cp`."""
    results: dict[str, list[Measurement]] = {"cp": [], "join": []}
    with prepared(asked, asked.gb) as bench:
        os.environ["TRTBAKE_CACHE"] = str(bench.folder / "cache")
        packer = packed(bench.bundle, sample_base(bench.folder / "base"), limit=bench.splitting_limit)
        staged, copy = packer.stage(bench.folder / "staged"), bench.folder / "copy"
        for _ in range(asked.repeats):
            bench.settle()
            results["cp"].append(timed(["cp", "--reflink=never", bench.engine, copy]))
            copy.unlink()
            bench.settle()
            # Timed from within, as the end of the process frees the copy, which `cp` is not charged for either.
            joined = json.loads(subprocess.check_output([*WORKER, "join", staged, bench.folder]))
            results["join"].append(Measurement(**joined))
    show(results, "cp")
