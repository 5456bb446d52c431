"""Agent libraries against one real CPU image. Its model thinks, calls `weather`, and answers once it has the result."""

import asyncio
from typing import Literal

import agents
import instructor
import openai
import pydantic_ai
import pytest
from anthropic import beta_tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from lab.containers import started
from lab.conversing import STRICT, TEMPLATE, WAYS, Answer, Messages
from lab.project import DIRECTLY
from lab.scripted_model import scripted_model

CUE = "{% if enable_thinking is not false %}{{ 'Answer:' if messages[-1].role == 'tool' else 'Call:' }}{% endif %}"
ANSWERS = {
    "Call:": [
        "<think>I must ",
        "look.</think>",
        '<tool_call>{"name": "weather", "arguments": {"ci',
        'ty": "Oslo"}}</tool_call>',
    ],
    "Answer:": ["<think>Now I know.</think>", "It is ", "sunny."],
}
MODEL, QUESTION, SUNNY = "agent", "How is the weather in Oslo?", "It is sunny."
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


class Place(BaseModel):
    city: Literal["Oslo"]


@pytest.fixture(scope="module")
def served(new_project, apt_image, current_docker):
    project = new_project()
    source = scripted_model(project.folder / "model", TEMPLATE + CUE, ANSWERS)
    image = project.write({MODEL: {"source": source, "gpu": "cpu", "reasoning": "separate"}}).build(MODEL, DIRECTLY)
    with started(current_docker, image) as running:
        yield running


@pytest.fixture
def url(served, monkeypatch):
    """The libraries find the server as their users would tell them of it."""
    address = served.url(9000)
    for name, value in {"OPENAI_BASE_URL": f"{address}/v1", "ANTHROPIC_BASE_URL": address}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.replace("BASE_URL", "API_KEY"), "none")
    # It would send its traces to OpenAI.
    agents.set_tracing_disabled(True)
    return address


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    def weather(city: str) -> str:
        """Tell the weather."""
        asked.append(city)
        return "Sun"

    return weather


@pytest.mark.parametrize("way", WAYS)
def test_the_official_clients_find_every_reply_and_event_true_to_its_type(url, way):
    kind, stream = WAYS[way]
    client = kind(url, MODEL, stream=stream)
    assert client.ask(["weather"]) == Answer("I must look.", calls=[("weather", {"city": "Oslo"})])
    assert client.ask(["weather"]) == Answer("Now I know.", SUNNY)
    answer = kind(url, MODEL, stream=stream).ask(schema=Place.model_json_schema())
    assert Place.model_validate_json(answer.text).city == "Oslo"


def test_openai_agents(url, weather, asked):
    async def outcomes(**options):
        agent = agents.Agent(name="forecaster", instructions="Be brief.", model=MODEL, **options)
        whole, streamed = await agents.Runner.run(agent, QUESTION), agents.Runner.run_streamed(agent, QUESTION)
        assert [event async for event in streamed.stream_events()]
        return [whole.final_output, streamed.final_output]

    # Its one HTTP client can't move to another event loop.
    with asyncio.Runner() as loop:
        assert loop.run(outcomes(tools=[agents.function_tool(weather)])) == [SUNNY] * 2
        assert loop.run(outcomes(output_type=Place)) == [Place(city="Oslo")] * 2
    assert asked == ["Oslo"] * 2


@streamed_or_not
@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
def test_pydantic_ai(url, weather, asked, provider, stream):
    async def outcome(**options):
        agent = pydantic_ai.Agent(f"{provider}:{MODEL}", instructions="Be brief.", **options)
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    assert asyncio.run(outcome(tools=[weather])) == SUNNY
    assert asyncio.run(outcome(output_type=Place)) == Place(city="Oslo")
    assert asked == ["Oslo"]


@streamed_or_not
def test_instructor(url, stream):
    client = instructor.from_openai(openai.OpenAI(**STRICT))
    options = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}], "response_model": Place}
    assert ([*client.create_partial(**options)][-1] if stream else client.create(**options)).city == "Oslo"


@streamed_or_not
@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(url, weather, use_responses_api, stream):
    chat = ChatOpenAI(model=MODEL, use_responses_api=use_responses_api, streaming=stream)
    first = (with_tools := chat.bind_tools([weather])).invoke(QUESTION)
    (call,) = first.tool_calls
    result = {"role": "tool", "content": weather(**call["args"]), "tool_call_id": call["id"]}
    assert with_tools.invoke([QUESTION, first, result]).text == SUNNY
    assert chat.with_structured_output(Place).invoke(QUESTION) == Place(city="Oslo")


@streamed_or_not
def test_anthropics_tool_runner(url, weather, asked, stream):
    client = Messages(url, MODEL, stream=stream).anthropic()
    options = {"model": MODEL, "max_tokens": 99, "messages": [{"role": "user", "content": QUESTION}], "stream": stream}
    last = client.beta.messages.tool_runner(**options, tools=[beta_tool(weather)]).until_done()
    assert (last.content[-1].text, asked) == (SUNNY, ["Oslo"])
