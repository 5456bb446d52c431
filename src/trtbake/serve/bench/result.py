"""result.json: what one sweep measured."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from trtbake.errors import Refused, program
from trtbake.recipe.document import decode

FORMAT_VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RequestLengths(_Record):
    # None with the user's own prompts. Their answers may also end before `output_tokens`.
    input_tokens: PositiveInt | None
    output_tokens: PositiveInt

    def __str__(self) -> str:
        if self.input_tokens is None:
            return f"prompts from a file and up to {self.output_tokens} tokens out"
        return f"{self.input_tokens} tokens in and {self.output_tokens} out"


class Latency(_Record):
    """In milliseconds."""

    p50: NonNegativeFloat
    p99: NonNegativeFloat


class Level(_Record):
    concurrency: PositiveInt
    requests: PositiveInt
    # As the server counted them, for the mean request.
    input_tokens: PositiveFloat
    output_tokens: PositiveFloat
    output_tokens_per_second: PositiveFloat
    requests_per_second: PositiveFloat
    first_token: Latency
    between_tokens: Latency
    request: Latency
    # A hash of the user's own prompts that this level took.
    prompts: str | None = None


class Speculation(_Record):
    """As the image's manifest has it."""

    method: str
    tokens: int
    source: str | None = None
    commit: str | None = None
    lacks: list[str] = []

    def __str__(self) -> str:
        return f"{self.method}{f' by {self.source}' if self.source else ''}, {self.tokens} ahead"


class _Versioned(_Record):
    version: int


class Result(_Versioned):
    image: str
    engine: str
    hardware: str
    aiperf: str
    measured_at: str
    shape: RequestLengths
    levels: list[Level] = Field(min_length=1)
    adapter: str | None = None
    speculation: Speculation | None = None
    # What each request stated. The default is that of results that don't record it.
    sampling: dict[str, float] = {"temperature": 0}

    @property
    def lacks(self) -> list[str]:
        return self.speculation.lacks if self.speculation else []


def read(path: Path) -> Result:
    fix = f"Name a result.json that `{program()} bench` wrote."
    try:
        content = decode(path, path.read_bytes())
        if (version := _Versioned.model_validate_json(content).version) > FORMAT_VERSION:
            raise Refused(f"{path} has format {version}, which is newer than this trtbake", "Upgrade trtbake.")
        return Result.model_validate_json(content)
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}", fix) from None
    except ValidationError as error:
        detail = error.errors()[0]
        reason = " ".join(filter(None, (".".join(map(str, detail["loc"])), detail["msg"])))
        raise Refused(f"{path} is not a benchmark's result: {reason}", fix) from None
