"""Keeps a card as busy as it is allowed to, and prints how much work it got done, as JSON.

    python gpu_load.py --calibrate                      on an idle card, outside any share
    python gpu_load.py --rounds-per-ms N --kind short --seconds 10

"percent" is the work completed, against that of the whole card. With --rounds-per-ms the kernel is a counted
loop. Without, it waits on the card's clock: free to simulate, but wrong on a real card, where the clock
also runs during a neighbour's time slice.

Kinds: short (50 us kernels), long (50 ms), graph (200 kernels of 50 us),
mixed (one kernel with the same dimensions, its argument making it 20 us to 5 ms).
"""

import argparse
import itertools
import json
import sys
from ctypes import addressof, byref, c_float, c_uint64, c_void_p

from cuda_api import Cuda, LaunchConfig

CLOCK_PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 rounds)
{
    .reg .pred %more;
    .reg .b64 %now, %end;
    ld.param.u64 %end, [rounds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %more, %now, %end;
    @%more bra again;
    ret;
}
"""
COUNTED_PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 rounds)
{
    .reg .pred %more;
    .reg .b64 %left, %now;
    ld.param.u64 %left, [rounds];
again:
    mov.u64 %now, %clock64; // a volatile read, which keeps the compiler from dropping the loop
    sub.s64 %left, %left, 1;
    setp.gt.s64 %more, %left, 0;
    @%more bra again;
    ret;
}
"""
CLOCK_ROUNDS_PER_MS = 10**6

# The milliseconds of each launch between two checks of progress.
KINDS = {
    "short": [0.05] * 200,
    "long": [50],
    "graph": [0.05] * 200,
    "mixed": [0.02, 0.5, 0.02, 5, 0.1, 0.02, 2] * 2,
}


class Load:
    def __init__(self, cuda, rounds_per_ms=CLOCK_ROUNDS_PER_MS, ptx=CLOCK_PTX):
        self.cuda = cuda
        self.kernel = cuda.get("cuModuleGetFunction", cuda.get("cuModuleLoadData", ptx), b"spin")
        self.stream = cuda.get("cuStreamCreate", 1)
        self.rounds_per_ms = rounds_per_ms

    def time_ms(self, rounds):
        start, stop = (self.cuda.get("cuEventCreate", 0) for _ in range(2))
        launch, elapsed_ms = self.launcher(rounds), c_float()
        self.cuda.cuEventRecord(start, self.stream)
        launch()
        self.cuda.cuEventRecord(stop, self.stream)
        self.cuda.cuEventSynchronize(stop)
        self.cuda.cuEventElapsedTime(byref(elapsed_ms), start, stop)
        return elapsed_ms.value

    def calibrate(self):
        rounds = 1000
        while self.time_ms(rounds) < 50:
            rounds *= 4
        return rounds / min(self.time_ms(rounds) for _ in range(3))

    def launcher(self, rounds, call="cuLaunchKernel"):
        """A function that launches the kernel through the named call."""
        cuda, kernel, stream = self.cuda, self.kernel, self.stream
        argument, shape = c_uint64(round(rounds)), (1, 1, 1, 1, 1, 1, 0)
        pointers = (c_void_p * 1)(addressof(argument))
        pointers.keep_alive = argument
        family = call.removesuffix("_ptsz")
        if family == "cuGraphLaunch":
            arguments = (self.graph_of([self.launcher(rounds)]), stream)
        elif family == "cuLaunchKernelEx":
            arguments = (byref(LaunchConfig(*shape, stream)), kernel, pointers, None)
        elif family in ("cuLaunchKernel", "cuLaunchCooperativeKernel"):
            arguments = (kernel, *shape, stream, pointers, None)
        else:
            cuda.cuFuncSetBlockShape(kernel, 1, 1, 1)
            cuda.cuParamSetv(kernel, 0, byref(argument), 8)
            cuda.cuParamSetSize(kernel, 8)
            arguments = (kernel, 1, 1, stream)
        return lambda: getattr(cuda, call)(*arguments)

    def graph_of(self, launches):
        graph = self.cuda.capture(self.stream, lambda: [launch() for launch in launches])
        return self.cuda.get("cuGraphInstantiateWithFlags", graph, 0)

    def batch(self, kind):
        launches = [self.launcher(ms * self.rounds_per_ms) for ms in KINDS[kind]]
        if kind != "graph":
            return launches
        graph = self.graph_of(launches)
        return [lambda: self.cuda.cuGraphLaunch(graph, self.stream)]

    def run(self, kind, seconds, warm_up_s=0):
        """Returns the percentage of the card's time, over `seconds`, that the completed work stands for."""
        launches, depth = self.batch(kind), 3  # a few batches stay queued, as in a training loop
        events = [self.cuda.get("cuEventCreate", 1) for _ in range(depth)]  # a wait for these sleeps
        origin, finished_ms = self.cuda.get("cuEventCreate", 0), [0.0]
        self.cuda.cuEventRecord(origin, self.stream)
        end_ms = (warm_up_s + seconds) * 1000
        for number in itertools.count():
            event, elapsed_ms = events[number % depth], c_float()
            if number >= depth:
                self.cuda.cuEventSynchronize(event)
                self.cuda.cuEventElapsedTime(byref(elapsed_ms), origin, event)
                finished_ms.append(elapsed_ms.value)
                if elapsed_ms.value >= end_ms:
                    break
            for launch in launches:
                launch()
            self.cuda.cuEventRecord(event, self.stream)
        batches = batches_by(finished_ms, end_ms) - batches_by(finished_ms, warm_up_s * 1000)
        return 100 * batches * sum(KINDS[kind]) / (seconds * 1000)


def batches_by(finished_ms, time_ms):
    """How many batches were done by then, with the one in progress counted in proportion."""
    done = next(i for i, finish_ms in enumerate(finished_ms[1:]) if finish_ms >= time_ms)
    return done + (time_ms - finished_ms[done]) / (finished_ms[done + 1] - finished_ms[done])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrate", action="store_true", help="print the value for --rounds-per-ms")
    parser.add_argument("--rounds-per-ms", type=float)
    parser.add_argument("--kind", choices=KINDS, default="short")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--warm-up-s", type=float, default=0)
    parser.add_argument("--wait", action="store_true", help="print 'ready', and start at a line on stdin")
    arguments = parser.parse_args()
    cuda, counted = Cuda().start(), arguments.calibrate or arguments.rounds_per_ms
    load = Load(cuda, arguments.rounds_per_ms, COUNTED_PTX) if counted else Load(cuda)
    if arguments.calibrate:
        print(json.dumps({"rounds_per_ms": load.calibrate()}))
        return
    if arguments.wait:
        print("ready", flush=True)
        sys.stdin.readline()
    percent = load.run(arguments.kind, arguments.seconds, arguments.warm_up_s)
    print(json.dumps({"kind": arguments.kind, "percent": round(percent, 2)}))


if __name__ == "__main__":
    main()
