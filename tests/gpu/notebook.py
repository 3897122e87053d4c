"""Fills a card with known data, then does what each line of its input says, and answers with a line of JSON.

compare [CALL]       times a first call (wait, or with torch also multiply or replay); reads all back
Lock, Checkpoint, Restore, Unlock
                     makes that checkpoint call on this process, as the shim does
call                 starts a CUDA call on another thread; says whether the last one has returned
managed, ipc         takes memory that a checkpoint cannot save
variable             loads a module with a __managed__ variable
"""

import argparse
import ctypes
import json
import math
import os
import sys
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "shim" / "programs"))
from cuda_api import MIB, Cuda, IpcHandle

STATES = {0: "running", 1: "locked", 2: "checkpointed", 3: "failed"}


class DriverData:
    """Blocks from cuMemAlloc and from a pool by turns, and a graph."""

    def __init__(self, mib):
        self.cuda = cuda = Cuda().start()
        self._bytes = min(mib // 2, 64) * MIB
        count = mib * MIB // self._bytes
        self._noise = os.urandom(self._bytes + count)
        self._blocks = [
            cuda.get("cuMemAllocAsync", self._bytes, 0)
            if index % 2
            else cuda.get("cuMemAlloc_v2", self._bytes)
            for index in range(count)
        ]
        for index, block in enumerate(self._blocks):
            cuda.cuMemcpyHtoD_v2(block, self._content(index), self._bytes)
        self._stream, self._copy = cuda.get("cuStreamCreate", 0), cuda.get("cuMemAlloc_v2", 64)
        graph = cuda.capture(
            self._stream, lambda: cuda.cuMemcpyDtoDAsync_v2(self._copy, self._blocks[0], 64, self._stream)
        )
        self._graph = cuda.get("cuGraphInstantiateWithFlags", graph, 0)
        self.wait()

    def _content(self, index):
        return self._noise[index : index + self._bytes]

    def _read(self, pointer, size):
        buffer = ctypes.create_string_buffer(size)
        self.cuda.cuMemcpyDtoH_v2(buffer, pointer, size)
        return buffer.raw

    def wait(self):
        self.cuda.cuCtxSynchronize()

    def differences(self):
        self.cuda.cuMemsetD8_v2(self._copy, 0, 64)
        self.cuda.cuGraphLaunch(self._graph, self._stream)
        self.wait()
        same = {
            f"block {index}": self._read(block, self._bytes) == self._content(index)
            for index, block in enumerate(self._blocks)
        }
        same["graph"] = self._read(self._copy, 64) == self._noise[:64]
        return [name for name in same if not same[name]]


class TorchData:
    """Seeded tensors, which can be made again for comparison, so that the host needs no second copy."""

    TENSOR_MIB = 256

    def __init__(self, mib):
        import torch
        from frameworks import torch_model

        self._torch = torch
        self._tensors = [self._tensor(seed) for seed in range(mib // self.TENSOR_MIB)]
        self._sums = [tensor.sum().item() for tensor in self._tensors]
        self._step = torch_model()
        self._step()
        self._matrix = torch.randn(512, 512, device="cuda")
        self._product = self.multiply().cpu()
        self._counter, self._graph = torch.zeros(1024, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._counter += 1
        self._replays = 0
        self.wait()

    def _tensor(self, seed):
        generator = self._torch.Generator(device="cuda").manual_seed(seed)
        elements = self.TENSOR_MIB * MIB // 8
        return self._torch.randint(1 << 62, (elements,), device="cuda", generator=generator)

    def wait(self):
        self._torch.cuda.synchronize()

    def multiply(self):
        return self._matrix @ self._matrix

    def replay(self):
        self._graph.replay()
        self._replays += 1

    def differences(self):
        torch = self._torch
        same = {
            f"tensor {seed}": torch.equal(tensor, self._tensor(seed))
            and tensor.sum().item() == self._sums[seed]
            for seed, tensor in enumerate(self._tensors)
        }
        self.replay()
        same["graph"] = self._counter.sum().item() == 1024 * self._replays
        same["product"] = torch.allclose(self.multiply().cpu(), self._product, atol=1e-3)
        same["training step"] = math.isfinite(self._step().item())
        return [name for name in same if not same[name]]


class Notebook:
    def __init__(self, data):
        self._data, self._caller = data, None

    def compare(self, first_call="wait"):
        started = time.perf_counter()
        getattr(self._data, first_call)()
        return {"first_call_s": time.perf_counter() - started, "differences": self._data.differences()}

    def call(self):
        if not self._caller:
            self._caller = threading.Thread(target=Cuda().start, daemon=True)
            self._caller.start()
        self._caller.join(0.2)
        return {"returned": not self._caller.is_alive()}

    def managed(self):
        Cuda().get("cuMemAllocManaged", MIB, 1)
        return {}

    def variable(self):
        ptx = b".version 6.0\n.target sm_52\n.address_size 64\n.global .attribute(.managed) .u32 count;"
        Cuda().get("cuModuleLoadData", ptx)
        return {}

    def ipc(self):
        cuda = Cuda()
        cuda.cuIpcGetMemHandle(ctypes.byref(IpcHandle()), cuda.get("cuMemAlloc_v2", 2 * MIB))
        return {}


def checkpoint_call(name):
    library, state, started = Cuda().raw, ctypes.c_int(-1), time.perf_counter()
    result = library[f"cuCheckpointProcess{name}"](os.getpid(), None)
    seconds = time.perf_counter() - started
    library.cuCheckpointProcessGetState(os.getpid(), ctypes.byref(state))
    return {"result": result, "seconds": seconds, "state": STATES.get(state.value, state.value)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["driver", "torch"])
    parser.add_argument("mib", type=int)
    arguments = parser.parse_args()
    notebook = Notebook((TorchData if arguments.kind == "torch" else DriverData)(arguments.mib))
    print(json.dumps({"pid": os.getpid()}), flush=True)
    for command, *words in map(str.split, sys.stdin):
        answer = checkpoint_call(command) if command.istitle() else getattr(notebook, command)(*words)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
