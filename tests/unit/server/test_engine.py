"""The gateway's calls to Triton, against grpcio's server. The integration tests run them against Triton's."""

import asyncio
import threading

import pytest

from trtbake_server.gateway import calls
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.generation import Generation
from unit.server.rig import CPU_TEMPLATE, ScriptedTriton, inputs_of, serving

ASKED = Generation([1], 1)


def run(script, scenario, options=()):
    scripted = ScriptedTriton(inputs_of(CPU_TEMPLATE))
    scripted.script = script

    async def main(port):
        engine = TritonModel("127.0.0.1", port, "token")
        try:
            async with asyncio.timeout(60):
                await engine.wait_until_loaded(300, {})
                return await scenario(engine, scripted)
        finally:
            await engine.close()

    with serving(scripted, options) as port:
        return asyncio.run(main(port))


async def tokens_of(steps):
    return [token async for step in steps for token in step.tokens]


def test_a_proxy_in_the_environment_is_not_used(monkeypatch):
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_grpc_proxy", "")
    assert run([[1, 2], [3]], lambda engine, _: tokens_of(engine.generate(ASKED))) == [1, 2, 3]


def test_a_status_reaches_the_error_message():
    async def scenario(engine, _):
        return await tokens_of(engine.generate(Generation([1] * 1000, 1)))

    with pytest.raises(ApiError, match=r"RESOURCE_EXHAUSTED: .*larger than max"):
        run([], scenario, [("grpc.max_receive_message_length", 1000)])


def test_what_has_gathered_is_one_step():
    async def scenario(engine, _):
        first = await anext(steps := engine.generate(ASKED))
        gate.set()
        await asyncio.gather(*(call.reading for call in engine.calls))
        return [first.tokens, *[step.tokens async for step in steps]]

    gate = threading.Event()
    assert run([[1], gate, [2], [3], [4]], scenario) == [[1], [2, 3, 4]]


def test_a_worker_that_is_behind_waits_for_more_but_not_with_the_first_or_last_token(monkeypatch):
    async def scenario(engine, _):
        first = await anext(steps := engine.generate(ASKED))
        second.set()
        asyncio.get_running_loop().call_later(0.2, later.set)
        return [first.tokens, *[step.tokens async for step in steps]]

    monkeypatch.setattr(calls, "LATE_SECONDS", 0)
    monkeypatch.setattr(calls, "GATHERING_SECONDS", 1000)
    second, later = threading.Event(), threading.Event()
    assert run([[1], second, [2], later, [3], [4]], scenario) == [[1], [2, 3, 4]]


def test_a_reader_that_lags_holds_back_its_own_stream_and_no_other():
    async def scenario(engine, scripted):
        first = await anext(slow := engine.generate(ASKED))
        await asyncio.sleep(0.3)
        assert scripted.steps < 200
        assert len(await tokens_of(engine.generate(ASKED))) == 400_000
        assert len(first.tokens + await tokens_of(slow)) == 400_000

    run([[5] * 1000] * 400, scenario)
