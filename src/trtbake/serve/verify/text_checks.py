"""Whether the server's text is right. No check compares two runs, as greedy runs on a GPU can differ."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtbake.serve.client import Answer, Client, NoChatTemplate
from trtbake.serve.verify.report import Failed, Skipped
from trtbake.serve.verify.start import Running

# Any working language model continues most of these, whatever it was tuned for. One that writes noise gets none.
EASY = (
    ("1, 2, 3, 4, 5, 6,", "7"),
    ("Monday, Tuesday, Wednesday,", "Thursday"),
    ("red, green, blue, red, green, blue, red, green,", "blue"),
    ("London is the capital of England. Paris is the capital of", "France"),
)
EASY_NEEDED = 2
EASY_TOKENS = 6
STORY = "Long ago, in a small village by the sea, there lived"
STORY_TOKENS = 32
FEWEST_DISTINCT_SHARE = 0.2
# Answers to these tend to hold characters that span several tokens.
WIDE_CHARACTERS = "🌍🚀 你好，世界！🌍🚀 你好，世界！🌍"  # noqa: RUF001
QUESTION = "What is the capital of France? Answer in one short sentence."
# Enough for a model that reasons before it answers.
LONGEST_CHAT = 4096
# gpt-oss was trained to answer in its chat format only, so how it continues a plain text says little.
CHECKS_OF_CHAT_ONLY = {"GptOssForCausalLM": [{"prompt": QUESTION, "contains": "Paris"}]}
# What a chat template may add to a question.
TEMPLATE_TOKENS = 128
REPLACEMENT = "\ufffd"


def _room(running: Running, prompt: str, wanted: int, *, added: int = 0) -> int:
    """A prompt has no more tokens than bytes, and one for its start."""
    length = running.manifest.max_seq_len
    return max(1, min(wanted, max(length - len(prompt.encode()) - 1 - added, length // 4)))


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def holds(text: str, part: str) -> bool:
    """An accent may be a character of its own in either, as in text that was copied on macOS."""
    return part in text or unicodedata.normalize("NFC", part) in unicodedata.normalize("NFC", text)


def _checks_of(running: Running, adapter: str | None) -> list[dict[str, str]]:
    return [check for check in running.manifest.checks if check.get("adapter") == adapter]


def answers(running: Running) -> str:
    own = _checks_of(running, None)
    if not (checks := own or CHECKS_OF_CHAT_ONLY.get(running.manifest.model.architecture)):
        return _sane_by_default(running)
    _require_all(running, running.client, checks)
    return f"the model's `checks` hold ({len(checks)})" if own else "an easy question is answered correctly"


def adapter_answers(running: Running, name: str) -> str:
    client = replace(running.client, model=name)
    if checks := _checks_of(running, name):
        _require_all(running, client, checks)
        return f"its `checks` hold ({len(checks)})"
    # It may be tuned to write only labels or queries, so no particular answer can be expected.
    answer = _answer_to(running, client, QUESTION, STORY_TOKENS)
    if reason := degeneracy(replace(answer, tokens=answer.tokens[:STORY_TOKENS])):
        raise Failed(f"its answer {reason}: {_quoted(answer.text)}. If that is as it should be, name it in `checks`")
    return f"it has no `checks`, and answers {_quoted(answer.text)}"


def _require_all(running: Running, client: Client, checks: Sequence[Mapping[str, str]]) -> None:
    for check in checks:
        answer = _answer_to(running, client, prompt := check["prompt"], running.manifest.default_max_tokens)
        if not holds(answer.text, check["contains"]):
            raise Failed(f"the answer to {_quoted(prompt)} lacks {check['contains']!r}: {_quoted(answer.text)}")


def _answer_to(running: Running, client: Client, prompt: str, wanted: int) -> Answer:
    usual, longest = (_room(running, prompt, limit, added=TEMPLATE_TOKENS) for limit in (wanted, LONGEST_CHAT))
    try:
        answer = client.chat(prompt, usual)
    except NoChatTemplate:
        return client.complete(prompt, _room(running, prompt, wanted))
    # Reasoning that is separate can use up the usual length before the first word.
    is_still_reasoning = answer.finish_reason == "length" and not answer.text
    return client.chat(prompt, longest) if is_still_reasoning and longest > usual else answer


def _sane_by_default(running: Running) -> str:
    story = running.client.complete(STORY, _room(running, STORY, STORY_TOKENS))
    if reason := degeneracy(story):
        raise Failed(f"the text {reason}: {_quoted(story.text)}")
    given = [(prompt, word, running.client.complete(prompt, EASY_TOKENS).text) for prompt, word in EASY]
    wrong = [f"{prompt!r} goes on {_quoted(text)}" for prompt, word, text in given if word.lower() not in text.lower()]
    summary = f"{len(EASY) - len(wrong)} of {len(EASY)} easy texts are continued correctly"
    if len(EASY) - len(wrong) < EASY_NEEDED:
        raise Failed(f"only {summary}: {wrong[0]}. If this model can't be expected to, give it `checks`")
    return summary


def degeneracy(answer: Answer) -> str | None:
    if not any(character.isalnum() for character in answer.text):
        return "has no word"
    if sum(c == REPLACEMENT or not (c.isprintable() or c.isspace()) for c in answer.text) > max(
        1, len(answer.text) / 10
    ):
        return "is full of broken characters"
    if len(set(answer.tokens)) < FEWEST_DISTINCT_SHARE * len(answer.tokens):
        return "repeats the same few tokens"
    return None


def no_echo(running: Running) -> str:
    # Fewer tokens than the prompt has, so that a model that merely repeats itself can't look like an echo.
    answer = running.client.complete(STORY, 4)
    if STORY in answer.text or len(answer.tokens) > 4:
        raise Failed(f"4 new tokens were asked for, and the answer is {_quoted(answer.text)}")
    return "the answer holds only new tokens"


def chat_ends(running: Running) -> str:
    try:
        answer = running.client.chat(QUESTION, _room(running, QUESTION, LONGEST_CHAT, added=TEMPLATE_TOKENS))
    except NoChatTemplate:
        raise Skipped("a base model has no chat template") from None
    if answer.finish_reason != "stop":
        raise Failed(
            f"the answer was still going after {len(answer.tokens)} tokens, so the chat template or the end tokens "
            f"are wrong: {_quoted(answer.text)}"
        )
    if not answer.text.strip():
        raise Failed("the answer ended before its first word")
    return f"after {len(answer.tokens)} tokens: {_quoted(answer.text)}"


def stream(running: Running) -> str:
    (prompt,) = running.ask_agent("tokenize", encode=[WIDE_CHARACTERS])["tokens"]
    prompt = prompt[: running.manifest.max_seq_len // 2]
    count = min(STORY_TOKENS, running.manifest.max_seq_len - len(prompt))
    answer = running.client.complete(prompt, count, lambda: None, ignore_eos=True)
    if not answer.tokens:
        raise Failed("the stream holds no tokens")
    lists = [answer.tokens, prompt, prompt + answer.tokens]
    alone, before, together = running.ask_agent("tokenize", decode=lists)["texts"]
    # SentencePiece drops the space before a first word, unless the prompt comes before it.
    if answer.text.rstrip(REPLACEMENT) not in (text.rstrip(REPLACEMENT) for text in (alone, together[len(before) :])):
        raise Failed(f"the stream says {_quoted(answer.text)}, but its tokens say {_quoted(alone)}")
    return f"the text equals the decoding of its {len(answer.tokens)} tokens"
