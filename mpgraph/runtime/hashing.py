"""Random numbers that can be recomputed anywhere, in any order, instead of being stored."""

from typing import Any


def random_bits(position: Any, key: Any) -> Any:
    """32 random bits for each position. Runs on uint32 arrays and on vector registers alike.

    The shifts and multipliers are those of Chris Wellons's `lowbias32`.
    """
    bits = position + key
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = bits ^ key  # Otherwise two keys would give the same numbers, shifted.
    return (bits ^ (bits >> 15)) * 0x846CA68B
