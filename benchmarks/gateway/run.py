"""Compare the gateway with bare gRPC, and print a table. It needs c++ and the test libraries."""

import argparse
import asyncio
import gc
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / part) for part in ("src", "entrypoint", "tests"))

import clients
import psutil
import uvloop
from server import BATCH, STEP_MICROSECONDS, Server, running

ANSWER_TOKENS = 128
# The measured process has a core to itself. Triton and the gateway's clients have the others.
FIRST_CORE, *OTHER_CORES = sorted(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Round:
    tokens: int
    tokens_per_second: float
    cpu_microseconds: float
    wrong_answers: int


def pin(process: psutil.Process, *, is_measured: bool) -> None:
    for thread in process.threads():
        os.sched_setaffinity(thread.id, OTHER_CORES if OTHER_CORES and not is_measured else [FIRST_CORE])


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def megabytes(process: psutil.Process, field: str) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


async def measure(ask: clients.Ask, payer: psutil.Process, answers: int, length: int = ANSWER_TOKENS) -> Round:
    """The clients start spread over one answer's time, and each asks again as soon as it has its answer."""

    async def count_wrong_answers(client: int) -> int:
        await asyncio.sleep(client / BATCH * length * STEP_MICROSECONDS / 1e6)
        return sum([await ask(length) != [*reversed(range(length))] for _ in range(answers)])

    pin(psutil.Process(), is_measured=payer == psutil.Process())
    gc.collect()
    started, used, tokens = time.monotonic(), cpu_seconds(payer), BATCH * answers * length
    wrong = sum(await asyncio.gather(*map(count_wrong_answers, range(BATCH))))
    return Round(tokens, tokens / (time.monotonic() - started), (cpu_seconds(payer) - used) / tokens * 1e6, wrong)


async def refuse_long_prompt(server: Server) -> str:
    # This starts the peak anew.
    Path(f"/proc/{server.worker.pid}/clear_refs").write_text("5")
    used, held = cpu_seconds(server.worker), megabytes(server.worker, "VmRSS")
    body = clients.chat("The quick brown fox. " * (4_000_000 // 21))
    async with clients.session_with(server) as session, session.post("/v1/chat/completions", json=body) as reply:
        assert (await reply.json())["error"]["code"] == "context_length_exceeded"
    return f"{cpu_seconds(server.worker) - used:.2f} s of CPU, {megabytes(server.worker, 'VmHWM') - held:.0f} MB"


async def main(server: Server, rounds: int, requests: int) -> None:
    pin(server.worker, is_measured=True)
    pin(server.triton, is_measured=False)
    bare, through, short, held = [], [], [], []
    async with clients.bare_grpc(server) as ask_triton, clients.gateway(server) as ask_gateway:
        await measure(ask_gateway, server.worker, 1)
        # In turns, so that a machine whose speed varies treats both alike.
        for _ in range(rounds):
            bare.append(await measure(ask_triton, psutil.Process(), 3))
            through.append(await measure(ask_gateway, server.worker, 3))
        for _ in range(2):
            short.append(await measure(ask_gateway, server.worker, answers := requests // 2 // BATCH, length=2))
            held.append(f"{megabytes(server.worker, 'VmRSS'):.1f}")

    cpu = [statistics.median(one.cpu_microseconds for one in route) for route in (bare, through)]
    rates = [statistics.median(one.tokens_per_second for one in route) for route in (bare, through)]
    wrong, tokens = (sum(getattr(one, name) for one in through + short) for name in ("wrong_answers", "tokens"))
    rows = {
        "CPU time for a token, bare grpcio client": f"{cpu[0]:.0f} µs, at {rates[0]:,.0f} tokens/s",
        "CPU time for a token, gateway": f"{cpu[1]:.0f} µs, at {rates[1]:,.0f} tokens/s: {cpu[1] / cpu[0]:.2f} times",
        "Answers with a token lost or out of order": f"{wrong}, in {tokens:,} tokens",
        f"Memory after {answers * BATCH:,} more requests, and as many again": f"{held[0]} MB, {held[1]} MB",
        "Refusing a prompt of 4 MB": await refuse_long_prompt(server),
    }
    print(f"| One worker, {BATCH} clients | Result |\n| --- | --- |")
    print("\n".join(f"| {name} | {result} |" for name, result in rows.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="for each route; the table has their median")
    parser.add_argument("--requests", type=int, default=20_480, help="short ones, for the test of memory")
    arguments = parser.parse_args()
    # The baseline must not pay for collections, which the gateway's settings make rare.
    gc.disable()
    with running() as started_server:
        uvloop.run(main(started_server, arguments.rounds, arguments.requests))
