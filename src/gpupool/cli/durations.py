"""A --timeout as kubectl takes it."""

import click

from gpupool.errors import GpupoolError
from gpupool.history.span import parse_duration_s


class Duration(click.ParamType[int]):
    """In seconds. A bare number is that many, and 0 stands for no limit."""

    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip()
        if text in ("0", "0s"):
            return 0
        try:
            return parse_duration_s(f"{text}s" if text.isdecimal() else text)
        except GpupoolError:
            self.fail(f"{text!r} is not a duration. Write one such as 30s or 5m, or 0 for none.", param, ctx)
