"""Refuse what a request asks for and the backend would ignore, or fail on, because the image decodes speculatively."""

from dataclasses import dataclass

from trtbake_server.gateway.errors import unsupported
from trtbake_server.manifest import SpeculationRecord

# By their names in the manifest's `lacks`.
FEATURES = {
    "sampling": "sampling",
    "seed": "a request's own seed",
    "penalties": "penalties",
    "min_tokens": "a least length",
    "logit_bias": "biases",
    "bad_words": "banned words",
    "logprobs": "log probabilities",
    "guided_decoding": "guided decoding",
}


@dataclass(frozen=True)
class Speculation:
    record: SpeculationRecord | None

    def lacks(self, feature: str) -> bool:
        return bool(self.record and feature in self.record.lacks)

    @property
    def notice(self) -> str | None:
        """For the log, since a request that states nothing can't be told that the model's defaults are left out."""
        if not (self.record and self.record.lacks):
            return None
        greedy = " Every answer is greedy." * self.lacks("sampling")
        return (
            f"`speculation: {self.record.method}` takes away: {', '.join(self.record.lacks)}. Requests for these are "
            f"refused, and generation_config.json's defaults for them don't apply.{greedy}"
        )

    def require(self, feature: str, param: str, fix: str = "Leave it out") -> None:
        if self.record and self.lacks(feature):
            reason = f"this image has `speculation: {self.record.method}`, which takes away {FEATURES[feature]}."
            raise unsupported(param, f"{reason} {fix}, or use an image that was built without `speculation`.")
