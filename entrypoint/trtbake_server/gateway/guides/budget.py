"""How much of a guide an engine can take, and why one is refused."""

from dataclasses import dataclass

# The keys that lead to something in a schema.
Place = tuple[str | int, ...]

DEEPEST = 40
MOST_PIECES = 10_000
MOST_CHARACTERS = 50_000
# xgrammar 0.1.19 compiles a rule for each repetition up to a bound, while all other requests wait.
FREE_REPEATS, MOST_REPEATS, MOST_REPEATS_IN_ALL = 16, 256, 1024


class BadGuide(Exception):
    def __init__(self, place: Place, reason: str) -> None:
        super().__init__(reason)
        self.place = place


class BeyondEngine(BadGuide):
    """The guide is valid, but can't be followed."""


@dataclass
class Budget:
    """What one guide has used. It is spent before the work is done, so a huge guide costs no more than a large one."""

    # Otherwise it is for llguidance, in a CPU image.
    for_xgrammar: bool
    pieces: int = 0
    characters: int = 0
    repeats: int = 0

    @property
    def largest_bound(self) -> int:
        """xgrammar 0.1.19 holds one in 32 bits. Zod's 2^53 - 1 only stands for none."""
        return 2**31 - 2 if self.for_xgrammar else 2**53 - 2

    def spend(self, place: Place, *, pieces: int = 0, characters: int = 0, depth: int = 0) -> None:
        self.pieces, self.characters = self.pieces + pieces, self.characters + characters
        if depth > DEEPEST:
            raise BeyondEngine(place, f"it nests over {DEEPEST} levels deep, or is made of itself. Make it flatter.")
        if self.pieces > MOST_PIECES:
            raise BeyondEngine((), f"the guide has over {MOST_PIECES:,} schemas and values. Make it smaller.")
        if self.characters > MOST_CHARACTERS:
            reason = f"the guide has over {MOST_CHARACTERS:,} characters of names, values and patterns. Shorten them."
            raise BeyondEngine((), reason)

    def can_count_to(self, bound: int) -> bool:
        """Whether the engine is to be given this bound on a length or on repetitions."""
        if not self.for_xgrammar or bound <= FREE_REPEATS:
            return bound < 2**31
        if bound > MOST_REPEATS or self.repeats + bound > MOST_REPEATS_IN_ALL:
            return False
        self.repeats += bound
        return True
