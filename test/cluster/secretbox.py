"""Enough of NaCl's secretbox to tell whether a key opens what an API server has stored."""

import re
import struct

SIGMA = struct.unpack("<4I", b"expand 32-byte k")
COLUMNS = [(0, 4, 8, 12), (5, 9, 13, 1), (10, 14, 2, 6), (15, 3, 7, 11)]
ROWS = [(0, 1, 2, 3), (5, 6, 7, 4), (10, 11, 8, 9), (15, 12, 13, 14)]
WORD = 0xFFFFFFFF


def opened(key: bytes, snapshot: bytes) -> int:
    """How many values begin as a Kubernetes object does, once decrypted."""
    values = re.findall(rb"k8s:enc:secretbox:v1:\w+:(.{24}).{16}(.{4})", snapshot, re.DOTALL)
    return sum(bytes(a ^ b for a, b in zip(box, stream(key, nonce), strict=False)) == b"k8s\0" for nonce, box in values)


def stream(key: bytes, nonce: bytes) -> bytes:
    """XSalsa20's first block, after the part that keys the authenticator."""
    _, mixed = salsa(key, nonce[:16])
    subkey = struct.pack("<8I", *(mixed[i] for i in (0, 5, 10, 15, 6, 7, 8, 9)))
    start, mixed = salsa(subkey, nonce[16:] + bytes(8))
    return struct.pack("<16I", *((a + b) & WORD for a, b in zip(start, mixed, strict=True)))[32:]


def salsa(key: bytes, position: bytes) -> tuple[list[int], list[int]]:
    k, p = struct.unpack("<8I", key), struct.unpack("<4I", position)
    start = [SIGMA[0], *k[:4], SIGMA[1], *p, SIGMA[2], *k[4:], SIGMA[3]]
    x = start.copy()
    for a, b, c, d in 10 * (COLUMNS + ROWS):
        for target, one, other, shift in ((b, a, d, 7), (c, b, a, 9), (d, c, b, 13), (a, d, c, 18)):
            total = (x[one] + x[other]) & WORD
            x[target] ^= (total << shift | total >> (32 - shift)) & WORD
    return start, x
