"""The model's tokenizer, chat template, end tokens and sampling defaults, from the image's tokenizer folder."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from trtbake_server.chat_templates import read_json, special_tokens
from trtbake_server.gateway.errors import ApiError, invalid
from trtbake_server.gateway.parsing.dialects import dialect_of
from trtbake_server.gateway.template import ChatTemplate

ADDED_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
SAMPLING_KEYS = ("temperature", "top_p", "top_k", "repetition_penalty")
# A long text is counted in slices, since the tokenizer takes hundreds of bytes of memory for each of its characters.
SLICE_CHARACTERS = 16_384
# More than a cut between two slices can add to their count.
TOKENS_OF_A_CUT = 32
WORD_START = re.compile(" [0-9A-Za-z]")
# Vocabularies have their own signs for a space, and the word itself may be in the next token.
WORD_START_IN_TOKEN = re.compile("[ Ġ▁](?:[0-9A-Za-z]|$)")


def too_long(count: int | str, limit: int, param: str) -> ApiError:
    # Clients such as LangChain know this error by "prompt is too long".
    message = f"The prompt is too long: it has {count} tokens, and this model takes at most {limit}. Shorten it."
    return ApiError(message, code="context_length_exceeded", param=param)


def _load_tokenizer(folder: Path, settings: dict[str, Any]) -> Any:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # A tokenizer saved during training may still cut or pad what it is given.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # transformers also adds the tokens that only tokenizer_config.json lists.
    known = tokenizer.get_added_tokens_decoder()
    for number, token in sorted((int(key), token) for key, token in settings.get("added_tokens_decoder", {}).items()):
        if number not in known:
            options = {name: token[name] for name in ADDED_TOKEN_OPTIONS if name in token}
            tokenizer.add_tokens([AddedToken(token["content"], **options)])
    return tokenizer


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        settings, config = read_json(folder / "tokenizer_config.json"), read_json(folder / "config.json")
        generation = read_json(folder / "generation_config.json")
        # A multimodal model has its language model's settings apart.
        text_config = config.get("text_config") or {}
        special = special_tokens(folder)
        self.tokenizer = _load_tokenizer(folder, settings)
        added = self.tokenizer.get_added_tokens_decoder().items()
        self.special_texts: dict[int, str] = {number: token.content for number, token in added if token.special}
        self.template = ChatTemplate(folder, special)
        self.dialect = dialect_of(self.template.tool_source)
        self.size: int = text_config.get("vocab_size") or config.get("vocab_size") or self.tokenizer.get_vocab_size()
        names = self.tokenizer.get_vocab()
        self._longest_token = max(map(len, names))
        self._most_words = max(1, *map(len, map(WORD_START_IN_TOKEN.findall, names)))
        self._bos = self._bos_of_prompts(special.get("bos_token"), settings.get("add_bos_token"))
        # The tokenizer's own comes first, since guided decoding can end with no other.
        ends = [self.tokenizer.token_to_id(special.get("eos_token", "")), self._end_of_turn()]
        ends += map(self.tokenizer.token_to_id, self.dialect.end_marks)
        for listed in (source.get("eos_token_id") for source in (generation, config, text_config)):
            ends += listed if isinstance(listed, list) else [listed]
        inner = set(map(self.tokenizer.token_to_id, self.dialect.inner_marks))
        known = (end for end in dict.fromkeys(ends) if end is not None and 0 <= end < self.size)
        self.end_tokens: list[int] = [end for end in known if end not in inner]
        self.sampling = {key: generation[key] for key in SAMPLING_KEYS if generation.get(key) is not None}
        if generation.get("do_sample") is False:
            self.sampling["temperature"] = 0

    def _bos_of_prompts(self, text: str | None, wanted: bool | None) -> int | None:
        if wanted is not None and text:
            return self.tokenizer.token_to_id(text) if wanted else None
        sample = self.tokenizer.encode("a")
        return int(sample.ids[0]) if sample.special_tokens_mask[:1] == [1] else None

    def _end_of_turn(self) -> int | None:
        """The special token that the template puts after an answer. Some models list it nowhere else."""
        answer = "the-last-answer"
        messages = [{"role": "user", "content": "question"}, {"role": "assistant", "content": answer}]
        try:
            rest = self.template.render(messages, variables={"add_generation_prompt": False}).partition(answer)[2]
        except ApiError:
            return None
        return next((number for number, text in self.special_texts.items() if rest.lstrip().startswith(text)), None)

    def encode(self, text: str) -> list[int]:
        """Exactly this text. A chat template writes the BOS itself, if the model wants one."""
        # Only the batch methods let other threads run meanwhile.
        return list(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def encode_prompt(self, text: str) -> list[int]:
        return self.with_bos(self.encode(text))

    def with_bos(self, tokens: list[int]) -> list[int]:
        """With one BOS if the model takes one, whether or not the tokens start with it."""
        return tokens if self._bos is None or tokens[:1] == [self._bos] else [self._bos, *tokens]

    def encode_end(self, text: str, count: int) -> list[int]:
        """Enough of the text's end to hold its last `count` tokens as they are in the whole."""
        length = max(count, SLICE_CHARACTERS)
        while len(tokens := self.encode(text[-length:])) < count + TOKENS_OF_A_CUT and length < len(text):
            length *= 2
        return tokens

    def join_within(self, parts: Iterable[str], limit: int, param: str) -> str:
        """The parts as one text. It is refused as soon as it is certain to have over `limit` tokens."""
        text, counted, tokens = "", 0, 0
        for part in parts:
            text += part
            if len(part) > SLICE_CHARACTERS and self._plainly_exceeds(part, limit):
                raise too_long(f"more than {limit}", limit, param)
            while len(text) > limit and len(text) - counted > SLICE_CHARACTERS:
                tokens += len(self.encode(text[counted : counted + SLICE_CHARACTERS])) - TOKENS_OF_A_CUT
                counted += SLICE_CHARACTERS
                if tokens > limit:
                    raise too_long(f"at least {tokens}", limit, param)
        return text

    def _plainly_exceeds(self, text: str, limit: int) -> bool:
        """By its length or its words. With a long context, even to tokenize as much as fits takes a while."""
        further_words = islice(WORD_START.finditer(text), limit * self._most_words, None)
        return len(text) > limit * self._longest_token or any(further_words)

    def known(self, tokens: Sequence[int], param: str) -> Sequence[int]:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.size:
            raise invalid(param, f"token ids must be from 0 to {self.size - 1}.")
        return tokens
