"""Random damage to the bytes of a file."""

import os

ROUNDS = int(os.environ.get("TCALC_FUZZ_ROUNDS", 400))
PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t ,;|#\"'.-01()[]{}:\\ae"),
    *(b"99999999999999999999", b"null", b"true", b"1e999", b"nan", b"NA", b"\xff\xff\xff\x7f", b"1,000", b"\n\n"),
]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        at, piece = rng.randrange(len(content) + 1), rng.choice([*PIECES, b"", rng.randbytes(1), rng.randbytes(2)])
        content[at : at + rng.choice([len(piece)] * 6 + [0, 1, 5])] = piece
    return bytes(content)
