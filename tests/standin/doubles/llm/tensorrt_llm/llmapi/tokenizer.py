"""The little that `LLM` asks of a tokenizer. Importing transformers would take longer than all the rest."""

import json

from tokenizers import Tokenizer


class TransformersTokenizer:
    def __init__(self, folder):
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        end = json.loads((folder / "tokenizer_config.json").read_bytes()).get("eos_token")
        self.eos_token_id = end and self._tokenizer.token_to_id(end["content"] if isinstance(end, dict) else end)

    def encode(self, text, add_special_tokens=True):
        return self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def decode(self, tokens, skip_special_tokens=False):
        return self._tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens)


def load_tokenizer(folder):
    """A failure is only a warning, and leaves `LLM` without one."""
    try:
        return TransformersTokenizer(folder)
    except Exception as error:
        print(f"[TRT-LLM] [W] Failed to load tokenizer from {folder}: {error}", flush=True)
        return None
