"""Compare the gateway with bare gRPC: `python benchmarks/gateway/run.py`.

It needs c++ and the test libraries, and for the time that tokens are held, tcpdump and root.
"""

import argparse
import asyncio
import gc
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / part) for part in ("src", "entrypoint", "tests"))

import clients
import clock
import psutil
import uvloop
from server import Server, running

ROUTES = {"grpcio": clients.grpcio, "gateway": clients.gateway}
PROMPT = list(range(1000, 1127))
H100_TOKENS_PER_SECOND = 28_000
NAP_SECONDS = 0.0005
COLUMNS = (
    "clients | step ms | route | tokens/s | lost | CPU µs/token | Triton µs/token | first ms | age ms: p50, p99, max"
)
HOLD_COLUMNS = (
    "clients | step ms | tokens sent | tokens timed | over 10 ms | held ms: p50, p99, max | added to first, median ms"
)


@dataclass(frozen=True)
class Load:
    clients: int
    step_microseconds: int
    length: int
    seconds: float
    all_at_once: bool = False

    def __str__(self) -> str:
        return f"{self.clients} | {self.step_microseconds / 1000:g}"

    @property
    def ramp(self) -> float:
        """Clients start over about one answer's length. If they all ask in one instant, they do so ever after."""
        step = self.step_microseconds / 1e6 or self.clients / H100_TOKENS_PER_SECOND
        return 0 if self.all_at_once else self.length * step


@dataclass(frozen=True)
class Round:
    tokens_per_second: float
    lost: int
    cpu_microseconds: float
    triton_microseconds: float
    first_milliseconds: list[float]
    # Of each token on arrival, since the backend sent it.
    ages: list[float]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def spread(values: list[float]) -> str:
    ordered = sorted(values)
    return ", ".join(f"{ordered[int(share * (len(ordered) - 1))]:.1f}" for share in (0.5, 0.99, 1))


async def measure(server: Server, route: str, load: Load) -> Round:
    """Each client asks again as soon as it has its answer."""
    answers: list[clients.Answer] = []

    async def client(ask: clients.Ask, number: int) -> None:
        await asyncio.sleep(number / load.clients * load.ramp)
        while time.monotonic() < deadline:
            answers.append(await ask([*PROMPT, load.step_microseconds], load.length))
            # Or else each request would come at the same point of a step, amid its tokens.
            if load.step_microseconds:
                await asyncio.sleep(random.uniform(0, load.step_microseconds / 1e6))

    async def nap() -> None:
        """Waking this process for each token would cost the server what remote clients don't.

        grpcio needs several turns of the event loop for each token, so naps would starve it.
        """
        while route != "grpcio" and load.clients > 1 and time.monotonic() < deadline:
            time.sleep(NAP_SECONDS)
            await asyncio.sleep(0)

    gc.collect()
    # The gateway's cost is that of its workers. A baseline's is that of this process.
    payers = server.workers if route == "gateway" else [psutil.Process()]
    async with ROUTES[route](server, load.clients) as ask:
        before = cpu_seconds(payers), cpu_seconds([server.triton])
        deadline = time.monotonic() + load.ramp + load.seconds
        await asyncio.gather(nap(), *(client(ask, number) for number in range(load.clients)))
        own, triton = cpu_seconds(payers) - before[0], cpu_seconds([server.triton]) - before[1]
    tokens = [token for answer in answers for token in answer.tokens()]
    return Round(
        tokens_per_second=sum(deadline - load.seconds <= arrived < deadline for arrived, _ in tokens) / load.seconds,
        lost=len(answers) * load.length - len(tokens),
        cpu_microseconds=own / len(tokens) * 1e6,
        triton_microseconds=triton / len(tokens) * 1e6,
        first_milliseconds=[(next(answer.tokens())[0] - answer.asked) * 1000 for answer in answers],
        ages=[clock.age_in_milliseconds(token, arrived) for arrived, token in tokens],
    )


async def compare(server: Server, load: Load, routes: list[str], repeats: int) -> None:
    """The routes take turns, so that a machine whose speed varies treats them alike."""
    rounds: dict[str, list[Round]] = defaultdict(list)
    for route in routes * repeats:
        rounds[route].append(await measure(server, route, load))
    for route, runs in rounds.items():
        cells = [
            f"{statistics.median(run.tokens_per_second for run in runs):,.0f}",
            sum(run.lost for run in runs),
            f"{statistics.median(run.cpu_microseconds for run in runs):.0f}",
            f"{statistics.median(run.triton_microseconds for run in runs):.0f}",
            f"{statistics.median(first for run in runs for first in run.first_milliseconds):.2f}",
            spread([age for run in runs for age in run.ages]),
        ]
        print(load, route, *cells, sep=" | ", flush=True)


async def memory(server: Server, requests: int) -> None:
    async def client(ask: clients.Ask, numbers: range) -> None:
        for _ in numbers:
            assert len([*(await ask([*PROMPT, 0], 8)).tokens()]) == 8

    async with clients.gateway(server, 64) as ask:
        for done in range(part := requests // 5, requests + 1, part):
            await asyncio.gather(*(client(ask, range(first, part, 64)) for first in range(64)))
            megabytes = sum(worker.memory_info().rss for worker in server.workers) / 1e6
            print(f"after {done:,} requests the workers hold {megabytes:.1f} MB", flush=True)


async def main(server: Server, options: argparse.Namespace) -> None:
    print(f"Triton was launched {server.seconds_to_launch:.2f} s after the entrypoint.")
    # Through every token, since a worker decodes each for the first time more slowly.
    await measure(server, "gateway", Load(16, 0, 256, 3 * clock.SECONDS_PER_ROUND))
    alike = options.length, options.seconds, options.all_at_once
    loads = [Load(count, step, *alike) for step in options.steps for count in options.clients]
    print(COLUMNS)
    for load in loads if options.routes else ():
        await compare(server, load, options.routes, options.repeats)
    if options.requests:
        await memory(server, options.requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="*", default=[1, 64, 256])
    steps = "microseconds between tokens; at 9143, 256 clients get 28,000 tokens/s"
    parser.add_argument("--steps", type=int, nargs="*", default=[0, 9143], help=steps)
    parser.add_argument("--routes", nargs="*", choices=ROUTES, default=[*ROUTES])
    parser.add_argument("--length", type=int, default=128, help="tokens in an answer")
    parser.add_argument("--seconds", type=float, default=2, help="for each round")
    parser.add_argument("--repeats", type=int, default=3, help="rounds for each row")
    parser.add_argument("--all-at-once", action="store_true", help="start all clients in the same instant")
    parser.add_argument("--workers", type=int, default=min(2, max(len(os.sched_getaffinity(0)) // 2, 1)))
    parser.add_argument("--share-cores", action="store_true", help="let the gateway compete with Triton and clients")
    parser.add_argument("--requests", type=int, default=20_000, help="for the test of memory")
    arguments = parser.parse_args()
    # A collection would stop the clients' clock-watching, and count against the server.
    gc.disable()
    with running(arguments.workers, share_cores=arguments.share_cores) as started_server:
        uvloop.run(main(started_server, arguments))
