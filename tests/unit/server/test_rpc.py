"""The gateway's gRPC client against grpcio's server. The integration tests run it against Triton's."""

import asyncio
import threading

import pytest

from trtbake_server.gateway.engine import Collector, Generation, TritonModel
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.rpc import Channel, Connection
from unit.server.rig import CPU_TEMPLATE, ScriptedTriton, inputs_of, serving

SMALL_WINDOWS = [("grpc.http2.lookahead_bytes", 1024), ("grpc.http2.bdp_probe", 0)]
EAGER_PINGS = [("grpc.keepalive_time_ms", 20), ("grpc.keepalive_timeout_ms", 3000)]


def run(script, scenario, options=()):
    scripted = ScriptedTriton(inputs_of(CPU_TEMPLATE))
    scripted.script = script

    async def main(port):
        engine = TritonModel(Channel("127.0.0.1", port, {}))
        await engine.wait_until_loaded()
        try:
            return await asyncio.wait_for(scenario(engine, scripted), 60)
        finally:
            engine.close()

    with serving(scripted, options) as port:
        return asyncio.run(main(port))


async def answer(engine, prompt=(1,), receiver=None):
    await engine.generate(Generation(prompt, 1, (), {}), receiver := receiver or Collector())
    return receiver.tokens


class Lagging(Collector):
    def __init__(self):
        super().__init__()
        self.may_go_on = asyncio.Event()

    def take(self, tokens):
        return super().take(tokens) and self.may_go_on.is_set()

    async def catch_up(self):
        return await self.may_go_on.wait()


@pytest.mark.parametrize("options", [(), SMALL_WINDOWS, EAGER_PINGS, [("grpc.max_concurrent_streams", 2)]], ids=str)
def test_messages_larger_than_every_window_pass_both_ways_at_once(options):
    large = list(range(200_000))

    async def scenario(engine, scripted):
        assert await asyncio.gather(*(answer(engine, large) for _ in range(5))) == [[*large, 7]] * 5
        assert [request["input_ids"] for request in scripted.requests] == [large] * 5

    run([large, [7]], scenario, options)


def test_frames_may_be_cut_anywhere(monkeypatch):
    whole = Connection.data_received
    monkeypatch.setattr(Connection, "data_received", lambda self, data: [whole(self, bytes([byte])) for byte in data])
    assert run([[1, 2], [3]], lambda engine, _: answer(engine)) == [1, 2, 3]


def test_a_reader_that_lags_holds_back_its_own_stream_and_no_other():
    async def scenario(engine, scripted):
        slow = asyncio.create_task(answer(engine, receiver=(lagging := Lagging())))
        await asyncio.sleep(0.3)
        assert scripted.steps < 200
        assert len(await answer(engine)) == 400_000
        lagging.may_go_on.set()
        assert len(await slow) == 400_000

    run([[5] * 1000] * 400, scenario)


def test_a_reader_that_fails_ends_its_own_call_and_no_other():
    class Failing(Collector):
        def take(self, tokens):
            raise LookupError

    async def scenario(engine, scripted):
        other = asyncio.create_task(answer(engine))
        with pytest.raises(LookupError):
            await answer(engine, receiver=Failing())
        assert await asyncio.to_thread(scripted.cancelled.wait, 10)
        gate.set()
        return await other

    gate = threading.Event()
    assert run([[1], gate, [2]], scenario) == [1, 2]


def test_it_connects_again_after_the_server_says_goodbye():
    async def scenario(engine, _):
        await asyncio.sleep(0.5)
        return await answer(engine)

    assert run([[4]], scenario, [("grpc.max_connection_age_ms", 100)]) == [4]


def test_a_server_that_is_gone_is_an_error():
    async def scenario(engine, _):
        return engine

    with pytest.raises(ApiError, match="can't be reached"):
        asyncio.run(answer(run([], scenario)))
