"""One push, join or compilation in a process of its own, so that its start-up and its memory are counted."""

import json
import re
import sys
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("src", "entrypoint")]


def push(bundle: str, base: str, name: str, limit: str) -> object:
    from trtbake.image.pack.packer import Packer
    from trtbake.oci.image import read_image
    from trtbake.oci.location import Location
    from trtbake.oci.repository import Repository

    target = Repository(name, write=True)
    document = Packer(Path(bundle), read_image(Location.parse(base)), {}, limit=int(limit)).send(target)
    target.put_manifest(document, "latest")
    return document


def join(bundle: str, scratch: str) -> object:
    from trtbake_server import parts

    return parts.join(Path(bundle), Path(scratch))


def bundle(name: str) -> object:
    """All that `build` does before it packs layers, which no command does alone."""
    from trtbake.bake.build import Build
    from trtbake.bake.names import name_image
    from trtbake.bake.options import ExecutorName
    from trtbake.image.lookup import optional_docker
    from trtbake.plan.resolve import accepted_plans
    from trtbake.recipe.project import resolvers

    (resolver,) = resolvers(Path("models.yaml").absolute(), [name], write=True)
    (plan,) = accepted_plans(resolver, None)
    image = name_image(plan, resolver, ExecutorName.DOCKER, optional_docker(), fetch_base=True)
    return Build(image, ExecutorName.DOCKER).bundle()


started = time.perf_counter()
# Held, since a joined copy is freed with its last reference.
result = {"push": push, "join": join, "bundle": bundle}[sys.argv[1]](*sys.argv[2:])
seconds = time.perf_counter() - started
# getrusage would include what the parent had when it started this process.
(peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
print(json.dumps({"seconds": seconds, "peak_bytes": int(peak_kib) << 10}))
