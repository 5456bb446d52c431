"""Turn values as people type them into the one spelling that the rest of trtbake sees."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

from trtbake.errors import Refused, nearest_or_all
from trtbake.model.snapshot import HUB_ID
from trtbake.oci.reference import HOST, NAME, REFERENCE

Reader = Callable[[Any], Any]

HUB_URL = re.compile(
    r"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)(?:datasets/|models/)?"
    rf"(?P<id>{HUB_ID}?)(?:\.git)?(?:/(?:tree|blob|resolve|commit)/(?P<revision>[^/?#]+)[^?#]*)?/?(?:[?#].*)?",
    re.IGNORECASE,
)
NO_VALUE = ("none", "auto", "off", "no", "false", "")
T = TypeVar("T")


class BadValue(ValueError):
    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix


def passage(value: Any) -> str:
    """Any text, for a value that is only ever written as JSON or YAML."""
    if isinstance(value, dict | list | tuple) or value is None:
        raise BadValue("needs a single value", "Write one value after the colon, with no list or keys.")
    return str(value).strip()


def line(value: Any) -> str:
    """One line in any language. Control characters are refused here so that no later format has to escape them."""
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in passage(value)):
        raise BadValue(f"{passage(value)!r} holds a line break or a control character", "Type it again.")
    return passage(value)


def text(value: Any) -> str:
    """A word that a program reads. An invisible character in it was pasted by mistake."""
    if not (stripped := passage(value)).isprintable():
        raise BadValue(f"{stripped!r} holds a line break or an invisible character", "Type it again.")
    return stripped


def matching(pattern: str, what: str, fix: str) -> Reader:
    def read(value: Any) -> str:
        if not re.fullmatch(pattern, candidate := text(value)):
            raise BadValue(f"`{candidate}` is not {what}", fix)
        return candidate

    return read


def one_of(choices: Sequence[str], aliases: Mapping[str, str] | None = None) -> Reader:
    def read(value: Any) -> str | None:
        word = text(value).lower().replace("-", "_").removeprefix("torch.")
        word = (aliases or {}).get(word, word)
        if word in NO_VALUE:
            return None
        if word not in choices:
            raise BadValue(f"`{value}` is not a known value", nearest_or_all(word, choices))
        return word

    return read


def count(value: Any) -> int:
    """A positive whole number. `8k` is 8192, as in context lengths."""
    word = line(value).lower()
    if re.fullmatch(r"[0-9]{1,3}([,\s_'][0-9]{3})+", word):
        word = re.sub(r"\D", "", word)
    found = re.fullmatch(r"\+?([0-9]{1,10})(?:\.0{1,2})? ?([km]?)", word)
    number = int(found[1]) * {"": 1, "k": 1024, "m": 1024**2}[found[2]] if found else 0
    if not 0 < number < 2**31:
        raise BadValue(f"`{value}` is not a whole number from 1 to 2 billion", "Write it like 64, 8192 or 8k.")
    return number


def fraction(value: Any) -> float:
    word = text(value).replace(",", ".")
    try:
        number = float(word.removesuffix("%")) / (100 if word.endswith("%") else 1)
    except ValueError:
        number = 0
    if not 0 < number < 1:
        raise BadValue(f"`{value}` is not between 0 and 1", "Write it like 0.9 or 90%.")
    return number


def switch(value: Any) -> bool:
    word = text(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadValue(f"`{value}` is neither true nor false", "Write true or false.")
    return word in ("true", "yes", "on", "1")


def release(value: Any) -> str:
    found = re.fullmatch(r"[rv]?([0-9]{2})\.([0-9]{1,2})(?:-trtllm-python-py3)?", text(value).lower())
    if not found:
        raise BadValue(f"`{value}` is not a Triton release", 'Name one release as YY.MM, such as "25.08".')
    if found[2] == "1":
        year = found[1]
        raise BadValue(f"`{value}` could mean two releases", f'Write "{year}.01" or "{year}.10".')
    return f"{found[1]}.{found[2]:0>2}"


def gpu_name(value: Any) -> str:
    """Lower case with dashes, so that `H100` and the name that nvidia-smi prints both work."""
    return re.sub(r"[^a-z0-9]+", "-", text(value).lower()).strip("-").removeprefix("nvidia-")


def listed(read: Reader) -> Reader:
    """A list of distinct values, where a single value stands for a list of one."""

    def read_all(value: Any) -> tuple[Any, ...]:
        if not (values := value if isinstance(value, list | tuple) else [value]):
            raise BadValue("the list is empty", "Add a value, or remove the key.")
        return tuple(dict.fromkeys(map(read, values)))

    return read_all


def split_hub_url(value: str) -> tuple[str, str | None]:
    """The repository and revision of a pasted Hub address. Anything else comes back as it is."""
    if found := HUB_URL.fullmatch(value.strip()):
        return found["id"], unquote(found["revision"]) if found["revision"] else None
    return value, None


def source(value: Any) -> str:
    if "://" in (name := line(value)) or not name:
        raise BadValue(
            "is neither a Hub id nor a folder",
            "Write it like org/model or ./folder. For a mirror of the Hub, set HF_ENDPOINT.",
        )
    # A folder's name can hold the joiners and spaces of any language, and a Hub id can't.
    return text(name) if re.fullmatch(HUB_ID, "".join(filter(str.isprintable, name))) else name


def registry(value: Any) -> str:
    address = re.sub(r"^https?://", "", text(value)).rstrip("/").lower()
    fix = "Write it like ghcr.io/org, without a tag or a login."
    return str(matching(rf"{HOST}(?:/{NAME})*", "a registry address", fix)(address))


image_reference = matching(
    REFERENCE,
    "an image reference",
    "Write it like mirror.example.com/nvidia/tritonserver:25.08-trtllm-python-py3.",
)
revision = matching(r"\w[\w./+-]*", "a branch, tag or commit", "Write it like main or as a commit hash.")
adapter_name = matching(
    r"(?=.{1,100}$)\w[\w.:/@+-]*",
    "usable as a model's name",
    "Use up to 100 letters and digits, with any of `-_.:/@+` between them.",
)
model_name = matching(
    rf"(?=.{{1,100}}$){NAME}",
    "usable as an image name",
    "Use up to 100 lower-case letters and digits, with `-`, `_` or `.` between them.",
)


def of_option(option: str, read: Callable[[Any], T], value: str) -> T:
    """A value from the command line, where a refusal names the option instead of a key."""
    try:
        return read(value)
    except BadValue as error:
        raise Refused(f"{option}: {error.reason}", error.fix) from None
