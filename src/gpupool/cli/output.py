"""What `-o json` prints."""

import msgspec


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value))
