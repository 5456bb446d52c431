"""The parts of a bundle, and the pieces that a large engine file is cut into."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from trtbake.errors import Refused
from trtbake.files import size_text
from trtbake.oci.limits import MOST_LAYERS
from trtbake_server import manifest

# What the engine's cache entry gives a bundle as it stands.
ENTRY_PARTS = ("engine", "tokenizer", "licenses")
# The rest of the entry, such as the unfilled templates. With it an image can give the whole entry back.
COMPILED = manifest.COMPILED
# The bundle's parts, from the most stable to the most volatile. Each becomes a layer.
PARTS = ("lib", *ENTRY_PARTS, COMPILED, "entrypoint", "repository", "manifest.json")
ENGINE = "engine"
# The folder of the bundle that holds the pieces of engine files.
PIECES = "parts"
# Small pieces travel side by side, and a broken transfer repeats little. This is their mean size.
USUAL_PIECE = 512 << 20
# No piece is made larger than this for the sake of a slope, as a registry may limit each connection's speed or time.
LARGEST_IN_SLOPE = 2 << 30
# Past this many, pieces grow instead. It leaves a few layers for images that are built on ours.
USUAL_ENGINE_LAYERS = 32
SMALLEST_LIMIT = 1_000_000
# An engine file of this size gets a layer of its own, so that ranks are pushed and pulled side by side.
OWN_LAYER_BYTES = 64 << 20


def adapter_part(adapter_id: int) -> str:
    return f"{manifest.ADAPTERS}/{adapter_id}"


def is_adapter_part(part: str) -> bool:
    return part.startswith(f"{manifest.ADAPTERS}/")


def parts_with(adapter_parts: Iterable[str]) -> tuple[str, ...]:
    """All parts in the order of their layers. Each served adapter is one, above all that was compiled."""
    place = PARTS.index(COMPILED) + 1
    return (*PARTS[:place], *sorted({*adapter_parts}), *PARTS[place:])


def room_in(limit: int) -> int:
    """What is left of a layer after tar's headers, and zstd's framing of data that won't compress."""
    if limit < SMALLEST_LIMIT:
        raise Refused(f"a `max_layer_size` of {size_text(limit)} is too small", "Give it a unit, as in 10GB.")
    return limit - limit // 8192 - 16384


def layers_for_each_file(files: int, base_layers: int) -> int:
    """The most pieces that a large engine file should have, where the limit on their size leaves a choice."""
    return min(USUAL_ENGINE_LAYERS, MOST_LAYERS - base_layers - len(PARTS)) // files


def piece_sizes(size: int, limit: int, most_pieces: int = USUAL_ENGINE_LAYERS) -> list[int]:
    """The whole where that fits, or else pieces. Only `limit` makes them more than `most_pieces`.

    A runtime downloads layers side by side, and unpacks them in turn. Even pieces would arrive together, and all be
    unpacked afterwards. So each is larger than the one before, unless the limit dictates their number.
    """
    if size <= (room := room_in(limit)):
        return [size]
    fewest = -(-size // room)
    count = max(fewest, min(-(-size // USUAL_PIECE), most_pieces))
    mean, rest = divmod(size, count)
    headroom = max(min(room, LARGEST_IN_SLOPE) - mean, 0) if count > fewest else 0
    half_step = min(mean // (count + 1), headroom // (count - 1))
    return [mean + (index < rest) + half_step * (2 * index + 1 - count) for index in range(count)]


def runs(sizes: Sequence[int], room: int) -> list[range]:
    """The places of consecutive items that fit in `room` together. One that is larger stands alone."""
    starts, used = [0], 0
    for place, size in enumerate(sizes):
        if place and used + size > room:
            starts.append(place)
            used = 0
        used += size
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True) if end > start]


def room_for(sizes: Sequence[int], most_runs: int) -> int:
    """The least room with which the items make no more than `most_runs`."""
    return bisect_left(range(sum(sizes)), True, key=lambda room: len(runs(sizes, room)) <= most_runs)


def whole_file_layers(sizes: Sequence[int], limit: int, base_layers: int) -> list[range]:
    """Each large file has a layer of its own, unless that makes too many. Then neighbours share one."""
    return runs(sizes, min(room_for(sizes, layers_for_each_file(1, base_layers)), room_in(limit)))
