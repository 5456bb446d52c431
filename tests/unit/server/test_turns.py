import asyncio
from unittest import mock

import pytest
import uvloop

from trtbake_server.gateway.turns import MOST_WAITING_BYTES, TURNS_PER_ROUND, InTurn, Turns


async def rounds(count=10):
    for _ in range(count):
        await asyncio.sleep(0)


def behind_a_crowd():
    """A connection whose bytes must wait, the protocol that they are for, and its transport."""
    turns, inner, transport = Turns(), mock.Mock(asyncio.Protocol), mock.Mock(asyncio.Transport)
    while turns.take():
        pass
    (connection := InTurn(inner, turns)).connection_made(transport)
    inner.reset_mock()
    return connection, inner, transport


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_crowd_goes_in_order_and_lets_other_work_through(run):
    events = []

    async def request(turns, number):
        await turns.wait()
        events.append(number)

    async def main():
        turns = Turns()
        crowd = asyncio.gather(*(request(turns, number) for number in range(100)))
        while not crowd.done():
            events.append("token")
            await asyncio.sleep(0)

    run(main())
    assert [event for event in events if event != "token"] == [*range(100)]
    stretches = "".join(" " if event == "token" else "x" for event in events).split()
    assert max(map(len, stretches)) == TURNS_PER_ROUND


def test_a_request_that_leaves_the_queue_stops_no_other():
    async def main():
        turns = Turns()
        crowd = [asyncio.create_task(turns.wait()) for _ in range(20)]
        await asyncio.sleep(0)
        crowd.pop(10).cancel()
        return await asyncio.wait_for(asyncio.gather(*crowd), 10)

    assert len(asyncio.run(main())) == 19


def test_a_lone_request_does_not_wait():
    async def main():
        InTurn(inner := mock.Mock(asyncio.Protocol), Turns()).data_received(b"GET")
        inner.data_received.assert_called_once_with(b"GET")

    asyncio.run(main())


@pytest.mark.parametrize(
    ("event", "at_once", "later"),
    [
        (mock.call.data_received(b"b"), [], [mock.call.data_received(b"ab")]),
        (mock.call.eof_received(), [mock.call.data_received(b"a"), mock.call.eof_received()], []),
        (mock.call.connection_lost(None), [mock.call.connection_lost(None)], []),
        (mock.call.pause_writing(), [mock.call.pause_writing()], [mock.call.data_received(b"a")]),
        (mock.call.data_received(large := b"b" * MOST_WAITING_BYTES), [mock.call.data_received(b"a" + large)], []),
    ],
    ids=["more", "end", "lost", "lagging", "large"],
)
def test_what_happens_to_a_waiting_connection(event, at_once, later):
    async def main():
        connection, inner, _ = behind_a_crowd()
        connection.data_received(b"a")
        name, arguments, _ = event
        getattr(connection, name)(*arguments)
        assert inner.mock_calls == at_once
        await rounds()
        assert inner.mock_calls == at_once + later

    asyncio.run(main())


def test_a_protocol_that_fails_in_its_turn_loses_its_connection():
    async def main():
        connection, inner, transport = behind_a_crowd()
        inner.data_received.side_effect = LookupError
        connection.data_received(b"a")
        await rounds()
        transport.abort.assert_called_once()

    asyncio.run(main())
