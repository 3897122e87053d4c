"""The failure of a whole file."""

from gpupool.dialects import Code


class MalformedFileError(Exception):
    def __init__(self, line: int | None, detail: str, code: Code = Code.MALFORMED_FILE) -> None:
        super().__init__(detail)
        self.line = line
        self.detail = detail
        self.code = code
