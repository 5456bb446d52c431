"""One conversation through each protocol's official client, which checks every reply and event against its types."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
STRICT = {"api_key": "none", "max_retries": 0, "timeout": 60, "_strict_response_validation": True}
# It marks reasoning and calls as Qwen3 does.
TEMPLATE = """\
{% if tools %}Write <tool_call> for {{ tools | tojson }}{% endif %}
{% if reasoning_effort is defined %}(effort {{ reasoning_effort }}){% endif %}
{% for message in messages %}[{{ message.role }}]
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}
{%- for call in message.tool_calls %}({{ call.function.name }}
{%- for key, value in call.function.arguments.items() %} {{ key }}={{ value }}{% endfor %}){% endfor %}
{{- eos_token }}{% endfor %}
{% if add_generation_prompt %}[assistant]{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"""


@dataclass
class Answer:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)
    was_cut: bool = False


class Client:
    """`ask` adds the answer to the history as the client returned it, with a result for each call."""

    def __init__(self, url, model, *, stream):
        self.url, self.model, self.stream, self.history = url, model, stream, [{"role": "user", "content": "Hi"}]

    def openai(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", **STRICT)


class Chat(Client):
    def ask(self, tools=(), *, schema=None, required=False, effort=None, limit=500):
        asked = {"model": self.model, "messages": self.history, "max_tokens": limit, "reasoning_effort": effort}
        asked["tools"] = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in tools]
        asked["tool_choice"], asked["extra_body"] = "required" if required else "auto", {"separate_reasoning": True}
        if schema:
            asked["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        if self.stream:
            state = ChatCompletionStreamState()
            for chunk in self.openai().chat.completions.create(**asked, stream=True):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = self.openai().chat.completions.create(**asked)
        message, ending = reply.choices[0].message, reply.choices[0].finish_reason
        calls = message.tool_calls or []
        assert (ending == "tool_calls") == bool(calls)
        self.history += [message.to_dict(), *({"role": "tool", "tool_call_id": c.id, "content": "Sun"} for c in calls)]
        made = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
        return Answer(getattr(message, "reasoning_content", ""), message.content or "", made, ending == "length")


class Responses(Client):
    def ask(self, tools=(), *, schema=None, required=False, effort=None, limit=500):
        asked = {"model": self.model, "input": self.history, "max_output_tokens": limit, "store": False}
        asked["tools"] = [{"type": "function", "name": name, "parameters": CITY, "strict": False} for name in tools]
        asked["tool_choice"], asked["reasoning"] = "required" if required else "auto", {"effort": effort}
        if schema:
            asked["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        reply = self._streamed(asked) if self.stream else self.openai().responses.create(**asked)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.history += reply.output
        self.history += [{"type": "function_call_output", "call_id": c.call_id, "output": "Sun"} for c in calls]
        reasoning = "".join(item.content[0].text for item in reply.output if item.type == "reasoning")
        made = [(call.name, json.loads(call.arguments)) for call in calls]
        return Answer(reasoning, reply.output_text, made, reply.status == "incomplete")

    def _streamed(self, asked):
        with self.openai().responses.stream(**asked) as stream:
            events = list(stream)
        reply = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert (events[0].type, events[-1].type) == ("response.created", f"response.{reply.status}")
        assert [e.item.id for e in events if e.type == "response.output_item.done"] == [i.id for i in reply.output]
        for item in reply.output:
            pieces = [event.delta for event in events if event.type.endswith(".delta") and event.item_id == item.id]
            assert "".join(pieces) == (item.arguments if item.type == "function_call" else item.content[0].text)
        return reply


class Messages(Client):
    def anthropic(self):
        return anthropic.Anthropic(base_url=self.url, **STRICT)

    def ask(self, tools=(), *, schema=None, required=False, effort=None, limit=500):
        asked = {"model": self.model, "messages": self.history, "max_tokens": limit}
        asked["tools"] = [{"name": name, "input_schema": CITY} for name in tools]
        asked["tool_choice"] = {"type": "any" if required else "auto"}
        asked["output_config"] = {"format": schema and {"type": "json_schema", "schema": schema}}
        asked |= {"thinking": {"type": "disabled"}} if effort == "none" else {}
        asked["output_config"]["effort"] = None if effort == "none" else effort
        if self.stream:
            with self.anthropic().messages.stream(**asked) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.anthropic().messages.create(**asked)
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert (reply.stop_reason == "tool_use") == bool(calls)
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sun"} for call in calls]
        self.history += [{"role": "assistant", "content": reply.content}]
        self.history += [{"role": "user", "content": results}] if results else []
        return Answer(
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            reply.stop_reason == "max_tokens",
        )


# Each protocol, streamed and not.
WAYS = {
    f"{kind.__name__}-{way}": (kind, way == "streamed")
    for kind in (Chat, Responses, Messages)
    for way in ("whole", "streamed")
}
