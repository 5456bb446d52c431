"""What a model's files hold, as a message shows it."""

from collections.abc import Collection, Iterable


def some_of(names: Collection[str], shown: int = 3) -> str:
    """The names come from the model's files, so they are cut short and their control characters escaped."""
    quoted = [f"`{repr(name[:120])[1:-1]}`" for name in list(names)[:shown]]
    return ", ".join(quoted) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def shape_text(shape: Iterable[int]) -> str:
    return f"[{', '.join(map(str, shape))}]"
