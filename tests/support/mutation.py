"""Damage to a file, as a disk, an editor or a killed job could do it."""

# fmt: off
TOKENS = [
    b",", b";", b"\t", b" ", b"\n", b"\r", b'"', b"#", b"\0", b"\xff", b"\xef\xbb\xbf", b"nan",
    b"inf", b"-", b".", b"0", b"1", b"1e999", b"1e300", b"1e-320", b"9" * 11, b"9" * 30, b"N",
    b"null", b"true", b"weight", b"chain", b"*", b"[", b"]", b"(", b")", b"{", b":", b"=", b"&a",
    b"*a",
]
# fmt: on


def mutated(data, rng):
    """`rng` is a `random.Random`."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(data), rng.choice([130, 10**9])) + 1)
        token, lines = rng.choice(TOKENS), data.split(b"\n")
        one, other = rng.randrange(len(lines)), rng.randrange(len(lines))
        match rng.randrange(8):
            case 0:
                data = data[:at] + bytes([rng.randrange(256)]) + data[at + 1 :]
            case 1:
                data = data[:at] + token + data[at + len(token) :]
            case 2 | 3:
                data = data[:at] + token + data[at + rng.choice([0, 1, 6]) :]
            case 4:
                data = data[:at] + data[at + rng.choice([1, 10, 100, 10**9]) :]
            case 5:
                data = data.replace(rng.choice(TOKENS), token)
            case 6:
                data = b"\n".join([*lines[:one], lines[other], *lines[one + rng.randrange(2) :]])
            case 7:
                data = b"\n".join(lines[:one] + lines[one + 1 :])
    return data
