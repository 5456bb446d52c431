"""Releases of NVIDIA's Triton image with TensorRT-LLM. Each can compile an engine.

The figures are from docs/introduction/compatibility.md in triton-inference-server/server at r26.08.
The table is closed: earlier images lack the converters, and TensorRT-LLM 1.3 removed the engine builder.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from trtbake.toolchains.design import Driver
from trtbake_server.checks import OLDEST_DRIVER

Version = tuple[int, int]
# The 25.08 image's own Dockerfile makes 50 layers, on top of all those of NVIDIA's minimal Triton image.
BASE_LAYERS = 75


@dataclass(frozen=True)
class Release:
    name: str
    tensorrt_llm: Version
    tensorrt: str
    cuda: str
    driver: str
    size_gb: float
    # The nearest release whose tools, flags and templates were studied.
    contract: str

    @property
    def image(self) -> str:
        return f"nvcr.io/nvidia/tritonserver:{self.name}-trtllm-python-py3"

    @property
    def converters(self) -> str:
        return "/app/examples" if self.name < "25.06" else "/app/examples/models/core"

    @property
    def evidence(self) -> str:
        """How well this release's tools are known."""
        if self.name != self.contract:
            basis = f"its commands are assumed to be the same as those of {self.contract}"
        elif self.name == "25.01":
            basis = "its commands follow NVIDIA's source code of this release and of nearby ones"
        else:
            basis = "its commands follow NVIDIA's source code from shortly before and after it"
        return f"trtbake has not been tested with this release on a GPU; {basis}, and a build checks them first"


RELEASES = {
    release.name: release
    for release in (
        Release("25.01", (0, 17), "10.8.0.43", "12.8", "570.86.10", 30, "25.01"),
        Release("25.02", (0, 17), "10.8.0.43", "12.8", "570.86.10", 28, "25.01"),
        Release("25.03", (0, 18), "10.9.0.34", "12.8", "570.124.06", 28, "25.01"),
        Release("25.04", (0, 18), "10.9.0.34", "12.8", "570.124.06", 17, "25.01"),
        Release("25.05", (0, 19), "10.9.0.34", "12.8", "570.124.06", 17, "25.08"),
        Release("25.06", (0, 20), "10.10.0.31", "12.9", "575.51.03", 18.3, "25.08"),
        Release("25.07", (0, 20), "10.10.0.31", "12.9", "575.51.03", 18.3, "25.08"),
        Release("25.08", (0, 21), "10.11.0.33", "12.9", "575.51.03", 20.5, "25.08"),
        Release("25.09", (1, 0), "10.11.0.33", "12.9", "575.57.08", 16.2, "25.08"),
        Release("25.10", (1, 0), "10.11.0.33", "12.9", "575.57.08", 16.2, "25.08"),
        Release("25.11", (1, 0), "10.13.3.9", "13.0", "580.95.05", 12.3, "25.08"),
        Release("25.12", (1, 1), "10.13.3.9", "13.0", "580.95.05", 16.2, "26.07"),
        Release("26.01", (1, 1), "10.13.3.9", "13.0", "580.95.05", 16.2, "26.07"),
        Release("26.02", (1, 1), "10.13.3.9", "13.0", "580.95.05", 16.2, "26.07"),
        Release("26.03", (1, 2), "10.14.1.48", "13.1", "590.44.01", 14.2, "26.07"),
        Release("26.04", (1, 2), "10.14.1.48", "13.1", "590.44.01", 14.2, "26.07"),
        Release("26.05", (1, 2), "10.14.1.48", "13.1", "590.44.01", 14.2, "26.07"),
        Release("26.06", (1, 2), "10.14.1.48", "13.1", "590.44.01", 14.2, "26.07"),
        Release("26.07", (1, 2), "10.14.1.48", "13.1", "590.44.01", 14.2, "26.07"),
    )
}


def driver_for(name: str) -> Driver | None:
    if not (release := RELEASES.get(name)):
        return None
    return Driver(release.cuda, release.driver, str(OLDEST_DRIVER[int(release.cuda.partition(".")[0])]))


def nearest_release(name: str, offered: Iterable[str]) -> str:
    def months(release: str) -> int:
        year, month = release.split(".")
        return int(year) * 12 + int(month)

    return min(offered, key=lambda other: abs(months(other) - months(name)))
