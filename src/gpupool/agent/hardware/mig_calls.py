"""NVML's MIG calls: reading a card's instances and shape, and changing it. Every call may block."""

import ctypes
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import pynvml

from gpupool.agent.hardware.mig_shapes import Part, Profile, Shape, instance_name
from gpupool.agent.hardware.nvml import CardFacts, InstanceFacts
from gpupool.agent.hardware.nvml_calls import address_of, handle_of

# NVML fills a list without being told its length.
LIST_ROOM = 64
# A profile that the card lacks, and one that is newer than the driver.
NO_SUCH_PROFILE = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT)


def read_instances(card: CardFacts) -> list[CardFacts]:
    handle, found = handle_of(card.uuid), []
    profiles = {info.id: info for info in _gpu_profiles(handle)}
    for position in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, position)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise
        else:
            found.append(_instance(card, handle, device, profiles))
    return found


def read_profiles(uuid: str) -> tuple[Profile, ...]:
    """Older drivers tell none while MIG is off."""
    handle = handle_of(uuid)
    list_places, place = (
        pynvml.nvmlDeviceGetGpuInstancePossiblePlacements,
        pynvml.c_nvmlGpuInstancePlacement_t,
    )
    return tuple(
        Profile(
            name=_name(info),
            id=info.id,
            slices=info.sliceCount,
            most=info.instanceCount,
            optical_flows=info.ofaCount,
            placements=tuple(map(_as_range, _listed(list_places, place, handle, info.id))),
        )
        for info in _gpu_profiles(handle)
    )


def read_shape(uuid: str, profiles: Iterable[Profile]) -> tuple[Shape, bool]:
    """The card's shape, and whether another mode is waiting for a reset."""
    handle = handle_of(uuid)
    current, pending = pynvml.nvmlDeviceGetMigMode(handle)
    parts = tuple(
        Part(profile, tuple(slices for _, slices in _compute_instances(instance)))
        for profile in (profiles if current else ())
        for instance in _gpu_instances(handle, profile.id)
    )
    return Shape(bool(current), parts), current != pending


def destroy_instances(uuid: str) -> None:
    handle = handle_of(uuid)
    for info in _gpu_profiles(handle) if pynvml.nvmlDeviceGetMigMode(handle)[0] else ():
        for instance in _gpu_instances(handle, info.id):
            for compute_instance, _ in _compute_instances(instance):
                pynvml.nvmlComputeInstanceDestroy(compute_instance)
            pynvml.nvmlGpuInstanceDestroy(instance)


def set_mode(uuid: str, enabled: bool) -> None:
    """The mode may be left pending, which NVML reports apart from the call's own result."""
    handle = handle_of(uuid)
    if pynvml.nvmlDeviceGetMigMode(handle) == [enabled, enabled]:
        return
    if (activation := pynvml.nvmlDeviceSetMigMode(handle, int(enabled))) != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(activation)
    if pynvml.nvmlDeviceGetMigMode(handle_of(uuid))[0] != enabled:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_RESET_REQUIRED)


def create_instances(uuid: str, parts: Iterable[Part]) -> None:
    handle = handle_of(uuid)
    for part in parts:
        place = pynvml.c_nvmlGpuInstancePlacement_t(part.place.start, len(part.place))
        instance = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(
            handle, part.profile.id, ctypes.byref(place)
        )
        for slices in part.compute_slices:
            offered = [info for info in _compute_profiles(instance) if info.sliceCount == slices]
            if not offered:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            largest = max(offered, key=lambda info: info.multiprocessorCount)
            pynvml.nvmlGpuInstanceCreateComputeInstance(instance, largest.id)


def _instance(card: CardFacts, handle: Any, device: Any, profiles: dict[int, Any]) -> CardFacts:
    gpu_id, attributes = pynvml.nvmlDeviceGetGpuInstanceId(device), pynvml.nvmlDeviceGetAttributes(device)
    info = pynvml.nvmlGpuInstanceGetInfo(pynvml.nvmlDeviceGetGpuInstanceById(handle, gpu_id))
    if (profile := profiles.get(info.profileId)) is None:  # one that nvidia-ml-py has no constant for yet
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    facts = InstanceFacts(
        profile=instance_name(_name(profile), profile.sliceCount, attributes.computeInstanceSliceCount),
        gpu_profile=_name(profile),
        parent=card,
        parent_slices=max(each.sliceCount for each in profiles.values()),
        gpu_instance_id=gpu_id,
        compute_instance_id=pynvml.nvmlDeviceGetComputeInstanceId(device),
        gpu_slices=attributes.gpuInstanceSliceCount,
        compute_slices=attributes.computeInstanceSliceCount,
        multiprocessors=attributes.multiprocessorCount,
        engines={
            "copy": attributes.sharedCopyEngineCount,
            "decoder": attributes.sharedDecoderCount,
            "encoder": attributes.sharedEncoderCount,
            "jpeg": attributes.sharedJpegCount,
            "ofa": attributes.sharedOfaCount,
        },
    )
    uuid, memory_mib = pynvml.nvmlDeviceGetUUID(device), attributes.memorySizeMB
    return replace(card, uuid=uuid, total_mib=memory_mib, usable_mib=memory_mib, mig=facts)


def _gpu_profiles(handle: Any) -> list[Any]:
    kinds = range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
    return _offered(lambda kind: pynvml.nvmlDeviceGetGpuInstanceProfileInfo(handle, kind), kinds)


def _compute_profiles(instance: Any) -> list[Any]:
    read, shared = (
        pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo,
        pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
    )
    return _offered(
        lambda kind: read(instance, kind, shared), range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
    )


def _offered(read: Callable[[int], Any], kinds: Iterable[int]) -> list[Any]:
    found = []
    for kind in kinds:
        try:
            found.append(read(kind))
        except pynvml.NVMLError as error:
            if error.value not in NO_SUCH_PROFILE:
                raise
    return found


def _gpu_instances(handle: Any, profile_id: int) -> list[Any]:
    return _listed(pynvml.nvmlDeviceGetGpuInstances, pynvml.c_nvmlGpuInstance_t, handle, profile_id)


def _compute_instances(instance: Any) -> list[tuple[Any, int]]:
    """Each once, with its slices."""
    call, kind = pynvml.nvmlGpuInstanceGetComputeInstances, pynvml.c_nvmlComputeInstance_t
    found = {
        address_of(each): (each, info.sliceCount)
        for info in _compute_profiles(instance)
        for each in _listed(call, kind, instance, info.id)
    }
    return list(found.values())


def _listed(call: Callable[..., Any], kind: Any, *arguments: Any) -> list[Any]:
    items, count = (kind * LIST_ROOM)(), ctypes.c_uint(LIST_ROOM)
    call(*arguments, items, ctypes.byref(count))
    return list(items[: count.value])


def _as_range(placement: Any) -> range:
    return range(placement.start, placement.start + placement.size)


def _name(info: Any) -> str:
    return str(info.name).removeprefix("MIG ")
