from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PluginOptions(_message.Message):
    __slots__ = ("pre_start_required", "get_preferred_allocation_available")
    PRE_START_REQUIRED_FIELD_NUMBER: _ClassVar[int]
    GET_PREFERRED_ALLOCATION_AVAILABLE_FIELD_NUMBER: _ClassVar[int]
    pre_start_required: bool
    get_preferred_allocation_available: bool
    def __init__(self, pre_start_required: bool = ..., get_preferred_allocation_available: bool = ...) -> None: ...

class Registration(_message.Message):
    __slots__ = ("version", "endpoint", "resource_name", "options")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    version: str
    endpoint: str
    resource_name: str
    options: PluginOptions
    def __init__(self, version: _Optional[str] = ..., endpoint: _Optional[str] = ..., resource_name: _Optional[str] = ..., options: _Optional[_Union[PluginOptions, _Mapping]] = ...) -> None: ...

class DeviceList(_message.Message):
    __slots__ = ("devices",)
    class Device(_message.Message):
        __slots__ = ("id", "health")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        id: str
        health: str
        def __init__(self, id: _Optional[str] = ..., health: _Optional[str] = ...) -> None: ...
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[DeviceList.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[DeviceList.Device, _Mapping]]] = ...) -> None: ...

class DeviceIds(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class PreferenceRequest(_message.Message):
    __slots__ = ("containers",)
    class Container(_message.Message):
        __slots__ = ("available", "must_include", "count")
        AVAILABLE_FIELD_NUMBER: _ClassVar[int]
        MUST_INCLUDE_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        available: _containers.RepeatedScalarFieldContainer[str]
        must_include: _containers.RepeatedScalarFieldContainer[str]
        count: int
        def __init__(self, available: _Optional[_Iterable[str]] = ..., must_include: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[PreferenceRequest.Container]
    def __init__(self, containers: _Optional[_Iterable[_Union[PreferenceRequest.Container, _Mapping]]] = ...) -> None: ...

class DeviceIdsByContainer(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[DeviceIds]
    def __init__(self, containers: _Optional[_Iterable[_Union[DeviceIds, _Mapping]]] = ...) -> None: ...

class ContainerEdits(_message.Message):
    __slots__ = ("variables", "mounts", "device_nodes", "cdi_devices")
    class Mount(_message.Message):
        __slots__ = ("container_path", "host_path", "read_only")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        READ_ONLY_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        read_only: bool
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., read_only: bool = ...) -> None: ...
    class DeviceNode(_message.Message):
        __slots__ = ("container_path", "host_path", "permissions")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        permissions: str
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., permissions: _Optional[str] = ...) -> None: ...
    class CdiDevice(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    MOUNTS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_NODES_FIELD_NUMBER: _ClassVar[int]
    CDI_DEVICES_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.ScalarMap[str, str]
    mounts: _containers.RepeatedCompositeFieldContainer[ContainerEdits.Mount]
    device_nodes: _containers.RepeatedCompositeFieldContainer[ContainerEdits.DeviceNode]
    cdi_devices: _containers.RepeatedCompositeFieldContainer[ContainerEdits.CdiDevice]
    def __init__(self, variables: _Optional[_Mapping[str, str]] = ..., mounts: _Optional[_Iterable[_Union[ContainerEdits.Mount, _Mapping]]] = ..., device_nodes: _Optional[_Iterable[_Union[ContainerEdits.DeviceNode, _Mapping]]] = ..., cdi_devices: _Optional[_Iterable[_Union[ContainerEdits.CdiDevice, _Mapping]]] = ...) -> None: ...

class Allocation(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[ContainerEdits]
    def __init__(self, containers: _Optional[_Iterable[_Union[ContainerEdits, _Mapping]]] = ...) -> None: ...

class PodResourcesList(_message.Message):
    __slots__ = ("pods",)
    class Devices(_message.Message):
        __slots__ = ("resource_name", "ids")
        RESOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
        IDS_FIELD_NUMBER: _ClassVar[int]
        resource_name: str
        ids: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, resource_name: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ...) -> None: ...
    class Container(_message.Message):
        __slots__ = ("name", "devices")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        name: str
        devices: _containers.RepeatedCompositeFieldContainer[PodResourcesList.Devices]
        def __init__(self, name: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[PodResourcesList.Devices, _Mapping]]] = ...) -> None: ...
    class Pod(_message.Message):
        __slots__ = ("name", "namespace", "containers")
        NAME_FIELD_NUMBER: _ClassVar[int]
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        CONTAINERS_FIELD_NUMBER: _ClassVar[int]
        name: str
        namespace: str
        containers: _containers.RepeatedCompositeFieldContainer[PodResourcesList.Container]
        def __init__(self, name: _Optional[str] = ..., namespace: _Optional[str] = ..., containers: _Optional[_Iterable[_Union[PodResourcesList.Container, _Mapping]]] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    pods: _containers.RepeatedCompositeFieldContainer[PodResourcesList.Pod]
    def __init__(self, pods: _Optional[_Iterable[_Union[PodResourcesList.Pod, _Mapping]]] = ...) -> None: ...

class AllocatableResources(_message.Message):
    __slots__ = ("devices",)
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[PodResourcesList.Devices]
    def __init__(self, devices: _Optional[_Iterable[_Union[PodResourcesList.Devices, _Mapping]]] = ...) -> None: ...
