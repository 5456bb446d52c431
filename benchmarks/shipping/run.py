#!/usr/bin/env python3
"""Measure how images are pushed, pulled and joined, against a local registry. Needs root."""

import argparse
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path[1:1] = [str(CHECKOUT / folder) for folder in ("src", "entrypoint", "tests")]

import changing  # noqa: E402
import joining  # noqa: E402
import pulling  # noqa: E402
import pushing  # noqa: E402
import unchanged  # noqa: E402

from lab.project import SMOLLM2  # noqa: E402

PARTS = {
    "join": joining.compare_joining,
    "floor": pushing.compare_with_floor,
    "routes": pushing.compare_routes,
    "unchanged": unchanged.time_an_unchanged_push,
    "scale": pushing.compare_sizes,
    "pull": pulling.compare_pulls,
    "change": changing.compare_with_first_push,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_argument_group("parts", "With none, all run but --floor, which is two of the routes.")
    for name, measure in PARTS.items():
        parts.add_argument(f"--{name}", dest="parts", action="append_const", const=name, help=measure.__doc__)
    parser.add_argument("--gb", type=float, default=4, help="the engine's size. Default: 4")
    parser.add_argument("--scale-gb", type=float, nargs="+", default=[1.6, 4, 16])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--weights", type=Path, help=f"a file of weights. Default: those of {SMOLLM2}")
    parser.add_argument("--folder", type=Path, help="where to work. Docker's stores are in TMPDIR")
    parser.add_argument("--store", choices=("containerd", "classic"), default="containerd", help="that --pull fills")
    parser.add_argument("--gunzip", choices=pulling.GUNZIP_PACKAGES, default="unpigz", help="that --pull gives Docker")
    builders = ["current", "old"]
    parser.add_argument("--builder", choices=builders, nargs="+", default=builders, help="of --pull's other images")
    sources = list(changing.SOURCES)
    parser.add_argument("--source", choices=sources, nargs="+", default=sources, help="of the model, for --change")
    asked = parser.parse_args()
    for name in asked.parts or [name for name in PARTS if name != "floor"]:
        print(f"--{name}", flush=True)
        PARTS[name](asked)


if __name__ == "__main__":
    main()
