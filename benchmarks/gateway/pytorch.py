"""Compare the PyTorch toolchain's Triton model with the native backend, and print a table. Neither has a real model."""

import argparse
import gc
import statistics

import run  # It sets the path for the rest.

# isort: split
import clients
import psutil
import uvloop
from server import BATCH, Server, running, write_native_model, write_pytorch_model

ROUTES = {"Bare gRPC": clients.bare_grpc, "The gateway": clients.gateway}


async def one_round(server: Server, route: str) -> run.Round:
    async with ROUTES[route](server) as ask:
        await run.measure(ask, server.triton, 1, length=8)
        return await run.measure(ask, psutil.Process() if route == "Bare gRPC" else server.worker, 3)


async def main(servers: tuple[Server, Server], rounds: int) -> None:
    for server in servers:
        run.pin(server.worker, is_measured=True)
        for process in (server.triton, *server.triton.children()):
            run.pin(process, is_measured=False)
    print(f"| {BATCH} streams through | Native backend | Our model over `LLM` | Share | Wrong answers |")
    print("| --- | --- | --- | --- | --- |")
    for route in ROUTES:
        # In turns, so that a machine whose speed varies treats both alike.
        results = [[await one_round(server, route) for server in servers] for _ in range(rounds)]
        native, ours = (statistics.median(row[place].tokens_per_second for row in results) for place in range(2))
        wrong = sum(one.wrong_answers for row in results for one in row)
        print(f"| {route} | {native:,.0f} tokens/s | {ours:,.0f} tokens/s | {ours / native:.0%} | {wrong} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="for each route and model; the table has their median")
    gc.disable()
    with running(write_native_model) as first, running(write_pytorch_model) as second:
        uvloop.run(main((first, second), parser.parse_args().rounds))
