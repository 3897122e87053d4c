"""Damages a sample. JSON mostly stays JSON, so that the damage gets past the decoder."""

import json
import os
import random
from contextlib import suppress

NUMBERS = [0, 1, -1, 2, 17, 100, 101, 0.5, 1e-9, 2**24 + 1, 2**31, 2**63, 10**30, 1e308, -1e308]
TEXTS = [
    *[
        "",
        " ",
        "0",
        "1",
        "-1",
        "0.5",
        "1e99",
        "9" * 5000,
        "²",
        "٣",
        "1_0",
        "nan",
        "inf",
        "4Gi",
        "8Ei",
        "1m",
        "50%",
    ],
    *["true", "all", "main", ",", "a,,b", "../..", "\0", "\n", "<b>", "{0}", "%s", "\ud800", "~1/", "["],
    *["{}", "[{}]", "[null]", '{"version":2}', '{"x":' + "[" * 2000, '["\\ud800"]'],
]
VALUES = [*NUMBERS, *TEXTS, None, True, False, [], {}, [None], [[]], [{}], ["a"], {"name": []}, {"a": {}}]
BYTES = [b"\0", b"\xff", b"\n", b" ", b"-", b"9" * 20, b"\xff" * 8, b"\0" * 8, b"[" * 1100, b"%", b"x" * 600]


def damaged_samples(samples, count):
    """The samples themselves, and then the same `count` others at every run. FUZZ_TIMES multiplies that."""
    rng = random.Random(0)
    yield from samples
    for _ in range(count * int(os.environ.get("FUZZ_TIMES", 1))):
        yield mutated(rng.choice(samples), rng, samples)


def mutated(sample, rng, donors=()):
    """Parts of `donors` may be grafted in, which mixes dialects."""
    with suppress(ValueError, RecursionError):
        if rng.random() < 0.9 and isinstance(tree := json.loads(sample), dict):
            donor = json.loads(rng.choice(donors or [sample]))
            for _ in range(rng.randint(1, 3)):
                _damage_tree(tree, donor, rng)
            return json.dumps(tree).encode()
    return _with_damaged_bytes(bytearray(sample), rng)


def _places(node):
    for step in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, step
        yield from _places(node[step])


def _copy(value):
    return json.loads(json.dumps(value))


def _damage_tree(tree, donor, rng):
    if not (places := list(_places(tree))):
        return
    parent, step = rng.choice(places)
    old, move = parent[step], rng.random()
    if move < 0.1:
        del parent[step]
    elif move < 0.3 and isinstance(old, dict):
        namesakes = [node[key] for node, key in _places(donor) if key == step and isinstance(node[key], dict)]
        old.update(_copy(rng.choice(namesakes or [{}])))
    elif move < 0.3 and isinstance(old, list):
        old.extend(_copy(old))
    elif move < 0.6 and isinstance(old, str) and old.startswith(("{", "[")):  # an annotation
        parent[step] = mutated(old.encode(errors="replace"), rng).decode(errors="replace")
    elif move < 0.7 and isinstance(old, str | int | float):
        parent[step] = rng.choice(TEXTS if isinstance(old, str) else NUMBERS)
    else:
        parent[step] = _copy(rng.choice(VALUES))


def _with_damaged_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, piece = rng.randint(0, len(data)), rng.choice([*BYTES, rng.randbytes(1), rng.randbytes(2)])
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randint(1, 8)]
            case 2:
                data[at:at] = data[max(0, at - rng.randint(1, 80)) : at] * rng.choice([1, 20])
            case 3:
                data[at:at] = piece
            case _:
                data[at : at + len(piece)] = piece
    return bytes(data)
