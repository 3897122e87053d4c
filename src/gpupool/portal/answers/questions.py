"""What the questions have in common: their sources, searching and paging."""

from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web

from gpupool.history import Prometheus
from gpupool.portal.advising import Advising
from gpupool.portal.refusals import RefusedError
from gpupool.portal.viewing import Viewing

T = TypeVar("T")
Name = Annotated[str, msgspec.Meta(max_length=253)]
Words = Annotated[str, msgspec.Meta(max_length=200, description="Words that must all occur, in any case.")]


@dataclass(frozen=True)
class Sources:
    viewing: Viewing
    prometheus: Prometheus | None
    advising: Advising


class Question(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Paged(Question, frozen=True, kw_only=True):
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=10**9, description="0 is no limit.")] = 0

    def page(self, items: Sequence[T]) -> list[T]:
        return list(items[self.offset : self.offset + self.limit if self.limit else None])


class Search(Paged, frozen=True, kw_only=True):
    q: Words = ""

    def finds(self, *texts: str) -> bool:
        if not self.q:
            return True
        text = " ".join(texts).lower()
        return all(word in text for word in self.q.lower().split())


QuestionT = TypeVar("QuestionT", bound=Question)


def read_question(request: web.Request, kind: type[QuestionT], *, lenient: bool = False) -> QuestionT:
    """A form sends its empty fields too. `lenient` ignores what chat and mail programs add to links."""
    given = {name: value for name, value in request.query.items() if value} | dict(request.match_info)
    if lenient:
        given = {name: value for name, value in given.items() if name in kind.__struct_fields__}
    try:
        return msgspec.convert(given, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise RefusedError(HTTPStatus.BAD_REQUEST, f"{error}. The page /api lists the parameters.") from error
