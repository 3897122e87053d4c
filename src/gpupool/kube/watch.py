"""Keeps a handler told of every change to a collection, across dropped and expired watches."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Generic

import msgspec

from gpupool.kube.client import TIMEOUT_S, ApiClient, ApiError, Status
from gpupool.kube.objects import ListMetadata, Object, ObjectList, ObjectT

log = logging.getLogger(__name__)
PAGE_SIZE = 1000
# Long enough for a request to go out before work on a page holds up the event loop.
SEND_S = 0.002
# Short, because a silently dead connection is only noticed when this runs out.
WATCH_S = 60
MAX_RETRY_S = 5.0
MAX_CAUSE = 300


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _RawList(msgspec.Struct):
    metadata: ListMetadata = ListMetadata()
    items: list[msgspec.Raw] | None = None


def _decode(raw: msgspec.Raw, kind: type[ObjectT]) -> ObjectT:
    try:
        return msgspec.json.decode(raw, type=kind)
    except msgspec.ValidationError as error:
        metadata, cause = msgspec.json.decode(raw, type=Object).metadata, str(error)[-MAX_CAUSE:]
        if (stand_in := kind.in_place_of_unreadable(metadata, cause)) is None:
            raise
        log.warning("cannot read the %s %s: %s", kind.__name__, metadata.name, cause)
        return stand_in


async def _page(
    api: ApiClient, path: str, kind: type[ObjectT], query: Mapping[str, str]
) -> ObjectList[ObjectT]:
    try:
        return await api.get(path, ObjectList[kind], query)  # type: ignore[valid-type]
    except msgspec.ValidationError:
        page = await api.get(path, _RawList, query)
        return ObjectList(page.metadata, [_decode(each, kind) for each in page.items or ()])


async def list_all(
    api: ApiClient, path: str, kind: type[ObjectT], query: Mapping[str, str] | None = None
) -> tuple[list[ObjectT], str]:
    """A consistent read of the whole collection, and its resourceVersion."""
    pages = [page async for page in _pages(api, path, kind, query or {})]
    return [item for page in pages for item in page.items or ()], pages[-1].metadata.resource_version


async def _pages(
    api: ApiClient, path: str, kind: type[ObjectT], query: Mapping[str, str]
) -> AsyncIterator[ObjectList[ObjectT]]:
    """The API server encodes the next page while the caller works on this one."""

    def ask(**paging: str) -> asyncio.Task[ObjectList[ObjectT]]:
        paged = {**query, "limit": str(PAGE_SIZE), **paging}
        return asyncio.create_task(_page(api, path, kind, paged))

    coming = ask()
    try:
        while (page := await coming).metadata.next_page:
            coming = ask(**{"continue": page.metadata.next_page})
            await asyncio.sleep(SEND_S)
            yield page
        yield page
    finally:
        coming.cancel()
        del coming  # a failed task holds its error, and so this frame: a cycle with the whole response in it


class Watch(Generic[ObjectT]):
    """Objects are told apart by UID, so one recreated under its old name is a removal and an addition.

    `objects` keeps, and `removed` gets, what `slim` leaves of each. `added` comes before the first `changed`.
    An `optional` kind need not be installed: until it is, there are none.
    """

    def __init__(
        self,
        api: ApiClient,
        path: str,
        kind: type[ObjectT],
        *,
        changed: Callable[[ObjectT], None],
        removed: Callable[[ObjectT], None],
        query: Mapping[str, str] | None = None,
        only: Callable[[ObjectT], bool] = lambda _: True,
        slim: Callable[[ObjectT], ObjectT] = lambda item: item,
        added: Callable[[ObjectT], None] = lambda _: None,
        optional: bool = False,
    ) -> None:
        self._optional = optional
        self._api, self._path, self._kind, self._query = api, path, kind, dict(query or {})
        self._changed, self._removed, self._only = changed, removed, only
        self._slim, self._added = slim, added
        self._version: str | None = None
        self.objects: dict[str, ObjectT] = {}
        self.synced = asyncio.Event()

    async def run(self) -> None:
        retry_s = 0.1
        while True:
            try:
                if self._version is None:
                    await self._relist()
                await self._follow()
                retry_s = 0.1
            except (ApiError, msgspec.DecodeError) as error:
                # Only a lost connection is sure to leave the version usable.
                if not isinstance(error, ApiError) or error.status is not None:
                    self._version = None
                if self._optional and isinstance(error, ApiError) and error.not_found:
                    self._forget(list(self.objects))
                else:
                    log.warning("watching %s: %s", self._path, error)
                retry_s = min(retry_s * 2, MAX_RETRY_S)
            await asyncio.sleep(retry_s * random.uniform(0.5, 1))

    async def _relist(self) -> None:
        """Takes each page as it comes: a large cluster's pods would not fit in memory all at once."""
        unseen = {(each.metadata.namespace, each.metadata.name): uid for uid, each in self.objects.items()}
        async for page in _pages(self._api, self._path, self._kind, self._query):
            for item in page.items or ():
                uid = unseen.pop((item.metadata.namespace, item.metadata.name), item.metadata.uid)
                if uid != item.metadata.uid:
                    self._removed(self.objects.pop(uid))
                self._update(item)
        self._version = page.metadata.resource_version
        self._forget(unseen.values())

    def _forget(self, uids: Iterable[str]) -> None:
        """Ends a list, with those that were not in it."""
        for uid in uids:
            self._removed(self.objects.pop(uid))
        self.synced.set()

    async def _follow(self) -> None:
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self._version),
            "timeoutSeconds": str(WATCH_S),
        }
        async for line in self._api.lines(self._path, query, WATCH_S + TIMEOUT_S):
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise ApiError(status.code or HTTPStatus.GONE, status.message)
            if event.type == "BOOKMARK":
                self._version = msgspec.json.decode(event.object, type=Object).metadata.resource_version
                continue
            item = _decode(event.object, self._kind)
            if event.type != "DELETED":
                self._update(item)
            elif known := self.objects.pop(item.metadata.uid, None):
                self._removed(known)
            self._version = item.metadata.resource_version

    def _update(self, item: ObjectT) -> None:
        if self._only(item):
            if item.metadata.uid not in self.objects:
                self._added(item)
            self.objects[item.metadata.uid] = self._slim(item)
            self._changed(item)
