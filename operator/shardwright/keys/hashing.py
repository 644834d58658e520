"""The hash that PostgreSQL gives a one-column partition key, on a little-endian server.

It is Bob Jenkins' lookup3 with a 64-bit seed. Using it lets the database check a row's bucket with
built-in functions alone.
"""

import struct
from uuid import UUID

PARTITION_SEED = 8816678312871386365
PARTITION_OFFSET = 5305509591434766563

_WORD = 0xFFFFFFFF
_BLOCK = struct.Struct("<III")


def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _WORD


def _mix(a: int, b: int, c: int) -> tuple[int, int, int]:
    for bits in (4, 6, 8, 16, 19, 4):
        a, b, c = b, (c + b) & _WORD, ((a - c) & _WORD) ^ _rotate(c, bits)
    return a, b, c


def _finish(a: int, b: int, c: int) -> int:
    for bits in (14, 11, 25, 16, 4, 14, 24):
        a, b, c = b, ((c ^ b) - _rotate(b, bits)) & _WORD, a
    # Seven rounds leave the words one place out of their starting order.
    return a << 32 | b


def _hash_bytes(data: bytes) -> int:
    start = (0x9E3779B9 + len(data) + 3923095) & _WORD
    a, b, c = _mix((start + (PARTITION_SEED >> 32)) & _WORD, (start + PARTITION_SEED) & _WORD, start)
    whole = len(data) - len(data) % _BLOCK.size
    for x, y, z in _BLOCK.iter_unpack(data[:whole]):
        a, b, c = _mix((a + x) & _WORD, (b + y) & _WORD, (c + z) & _WORD)
    x, y, z = _BLOCK.unpack(data[whole:].ljust(_BLOCK.size, b"\0"))
    return _finish((a + x) & _WORD, (b + y) & _WORD, (c + (z << 8)) & _WORD)


def partition_hash(key: int | str | UUID) -> int:
    """The unsigned 64-bit number whose remainder picks the key's hash bucket."""
    if isinstance(key, int):
        # Folded so that a value hashes alike at every integer width.
        high = key >> 32 if key >= 0 else ~(key >> 32)
        data = ((key ^ high) & _WORD).to_bytes(4, "little")
    else:
        data = key.bytes if isinstance(key, UUID) else key.encode()
    return (_hash_bytes(data) + PARTITION_OFFSET) % 2**64
