"""Which of a base's small files give way to those that an adapter brings."""

from collections.abc import Collection

from trtbake.model import selection
from trtbake.model.adapter import Adapter
from trtbake.model.config import Config
from trtbake.model.selection import TOKENIZER_CONFIG, matches


def brought_files(adapter: Adapter) -> list[str]:
    return [name for name in adapter.snapshot.files if matches(name, selection.TOKENIZER_FILES)]


def kept_files(names: Collection[str], adapter: Adapter) -> list[str]:
    """A set goes as a whole, as transformers would let a file that is left of it override the adapter's."""
    brought = brought_files(adapter)
    dropped = [
        *(selection.VOCABULARY_FILES if any(matches(name, selection.VOCABULARY_FILES) for name in brought) else ()),
        *(selection.TOKEN_SETTING_FILES if TOKENIZER_CONFIG in brought else ()),
        *(selection.TEMPLATE_FILES if adapter.chat_template else ()),
    ]
    return [name for name in names if name not in brought and not matches(name, dropped)]


def tokenizer_config(of_base: Config, adapter: Adapter) -> Config:
    """The template may be in there too. It is the base's only where the adapter has none."""
    template = {key: value for key, value in of_base.items() if key == "chat_template"}
    if TOKENIZER_CONFIG in adapter.snapshot.files:
        return {**adapter.tokenizer_config, **({} if adapter.chat_template else template)}
    return {key: value for key, value in of_base.items() if not (adapter.chat_template and key in template)}
