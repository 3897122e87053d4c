"""What all Kubernetes objects have. Each kind keeps only the fields that gpupool reads, to decode cheaply."""

from collections.abc import Mapping
from typing import Generic, Self, TypeVar

import msgspec


def selector_of(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


class Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class OwnerReference(Part, frozen=True, gc=False):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    annotations: dict[str, str] = {}
    labels: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_grace_period_seconds: int = 0

    @property
    def controller(self) -> OwnerReference | None:
        return next((each for each in self.owner_references if each.controller), None)

    def slim(self) -> "Metadata":
        """Without what makes most of an object's size."""
        return msgspec.structs.replace(self, annotations=NO_ENTRIES, labels=NO_ENTRIES, owner_references=())


# Shared, where an empty dict for each of many objects would add up.
NO_ENTRIES: dict[str, str] = {}


class Object(Part, frozen=True):
    metadata: Metadata = Metadata()

    @classmethod
    def in_place_of_unreadable(cls, _metadata: Metadata, _cause: str) -> Self | None:
        """What lists and watches take for one that does not decode. With None, they fail."""
        return None


ObjectT = TypeVar("ObjectT", bound=Object)


class ListMetadata(Part, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class ObjectList(Part, Generic[ObjectT], frozen=True):
    metadata: ListMetadata = ListMetadata()
    items: list[ObjectT] | None = None


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = msgspec.field(default_factory=dict)
