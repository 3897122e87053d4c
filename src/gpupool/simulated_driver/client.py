#!/usr/bin/env python3
"""A small CUDA program for examples and tests. It uses only the driver API, so it runs on real cards too.

This file stands alone and needs only the standard library: it is copied into container images.
"""

import argparse
import array
import ctypes
import itertools
import json
import signal
import sys
import time
import uuid
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
THREADS_PER_BLOCK = 256
VECTOR_ADD_PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry vector_add(.param .u64 a, .param .u64 b, .param .u64 sums, .param .u32 count)
{
    .reg .pred %past_end;
    .reg .b32 %r<5>;
    .reg .b64 %offset, %address;
    .reg .f32 %f<3>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    ld.param.u32 %r4, [count];
    setp.ge.u32 %past_end, %r3, %r4;
    @%past_end ret;
    mul.wide.u32 %offset, %r3, 4;
    ld.param.u64 %address, [a];
    add.u64 %address, %address, %offset;
    ld.f32 %f0, [%address];
    ld.param.u64 %address, [b];
    add.u64 %address, %address, %offset;
    ld.f32 %f1, [%address];
    add.f32 %f2, %f0, %f1;
    ld.param.u64 %address, [sums];
    add.u64 %address, %address, %offset;
    st.f32 [%address], %f2;
    ret;
}
"""


class CudaError(Exception):
    """Its text is the result's name, or what else went wrong."""


class Cuda:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise CudaError("no libcuda") from error
        self.call("cuInit", 0)

    def call(self, function: str, *arguments: object) -> None:
        if result := self._library[function](*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(result, byref(name))
            raise CudaError(name.value.decode() if name.value else f"CUDA error {result}")

    def use_card(self, index: int) -> c_int:
        device, context = c_int(), c_void_p()
        self.call("cuDeviceGet", byref(device), index)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        return device

    def allocate(self, size: int) -> c_uint64:
        pointer = c_uint64()
        self.call("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        return pointer

    def cards(self) -> list[dict[str, object]]:
        count = c_int()
        self.call("cuDeviceGetCount", byref(count))
        return [self._describe(index) for index in range(count.value)]

    def _describe(self, index: int) -> dict[str, object]:
        device = self.use_card(index)
        name, identity = ctypes.create_string_buffer(96), ctypes.create_string_buffer(16)
        free, total = c_size_t(), c_size_t()
        self.call("cuDeviceGetName", name, len(name), device)
        self.call("cuDeviceGetUuid_v2", identity, device)
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        self.call("cuDevicePrimaryCtxRelease_v2", device)
        return {
            "uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}",
            "name": name.value.decode(),
            "total_mib": total.value // MIB,
            "free_mib": free.value // MIB,
        }


class VectorAdd:
    """Adds two vectors on the current card, and checks every sum."""

    def __init__(self, cuda: Cuda, elements: int) -> None:
        self._cuda, self._elements, self._kernel = cuda, elements, c_void_p()
        module = c_void_p()
        cuda.call("cuModuleLoadData", byref(module), VECTOR_ADD_PTX)
        cuda.call("cuModuleGetFunction", byref(self._kernel), module, b"vector_add")
        self._vectors = [cuda.allocate(4 * elements) for _ in range(3)]

    def run(self, seed: int = 0) -> None:
        # Small whole numbers and halves, so that every sum is exact in single precision.
        a = array.array("f", ((index + seed) % 1021 for index in range(self._elements)))
        b = array.array("f", (index % 509 + 0.5 for index in range(self._elements)))
        sums, size = array.array("f", bytes(4 * self._elements)), c_size_t(4 * self._elements)
        for vector, values in ((self._vectors[0], a), (self._vectors[1], b)):
            self._cuda.call("cuMemcpyHtoD_v2", vector, c_void_p(values.buffer_info()[0]), size)
        self._launch()
        self._cuda.call("cuMemcpyDtoH_v2", c_void_p(sums.buffer_info()[0]), self._vectors[2], size)
        for index, total in enumerate(sums):
            if total != a[index] + b[index]:
                raise CudaError(f"Test FAILED: element {index} is {total}, not {a[index] + b[index]}")

    def _launch(self) -> None:
        count = c_int(self._elements)
        parameters = (c_void_p * 4)(*map(ctypes.addressof, self._vectors), ctypes.addressof(count))
        blocks = -(-self._elements // THREADS_PER_BLOCK)
        self._cuda.call(
            "cuLaunchKernel", self._kernel, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, None, parameters, None
        )
        self._cuda.call("cuCtxSynchronize")


def info(_: argparse.Namespace) -> None:
    print(json.dumps({"cards": Cuda().cards()}))


def alloc(arguments: argparse.Namespace) -> None:
    cuda = Cuda()
    cuda.use_card(arguments.card)
    cuda.allocate(arguments.mib * MIB)
    print("CUDA_SUCCESS", flush=True)
    time.sleep(arguments.hold)


def vector_add(arguments: argparse.Namespace) -> None:
    cuda = Cuda()
    cuda.use_card(arguments.card)
    VectorAdd(cuda, arguments.elements).run()
    print("Test PASSED")


def work(arguments: argparse.Namespace) -> None:
    cuda, additions = Cuda(), []
    for index, card in enumerate(cuda.cards()):
        print(f"card {index}: {card['name']}, {card['total_mib']} MiB, {card['uuid']}", flush=True)
        cuda.use_card(index)
        if arguments.hold_mib:
            cuda.allocate(arguments.hold_mib * MIB)
        additions.append(VectorAdd(cuda, 4096))
    end = time.monotonic() + arguments.seconds
    for repeat in itertools.count():
        for index, addition in enumerate(additions):
            cuda.use_card(index)
            addition.run(repeat)
        if repeat == 0:
            print("Test PASSED", flush=True)
        if (left_s := end - time.monotonic()) <= 0:
            return
        time.sleep(min(1, left_s))


def whole_number(text: str) -> int:
    if not 0 <= int(text) < 1 << 31:
        raise ValueError(text)
    return int(text)


def duration(text: str) -> float:
    if not 0 <= float(text) < 1 << 31:
        raise ValueError(text)
    return float(text)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cuda-client", description="A small CUDA driver-API program.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="print the visible cards as JSON").set_defaults(run=info)

    command = commands.add_parser("alloc", help="allocate memory and print the result's name")
    command.set_defaults(run=alloc)
    command.add_argument("mib", type=whole_number)
    command.add_argument("--card", type=whole_number, default=0)
    command.add_argument("--hold", type=duration, default=0, metavar="SECONDS")

    command = commands.add_parser("vector-add", help="run a kernel and check its sums")
    command.set_defaults(run=vector_add)
    command.add_argument("--elements", type=whole_number, default=50_000)
    command.add_argument("--card", type=whole_number, default=0)

    command = commands.add_parser("work", help="hold memory and add vectors on each card, once a second")
    command.set_defaults(run=work)
    command.add_argument("--hold-mib", type=whole_number, default=0, help="on each card")
    command.add_argument("--seconds", type=duration, default=float("inf"), help="default: for ever")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    # A container's first process gets no default action for a signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        arguments.run(arguments)
    except CudaError as error:
        print(json.dumps({"error": str(error), "cards": []}) if arguments.run is info else error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
