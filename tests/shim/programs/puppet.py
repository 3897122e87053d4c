"""A CUDA program that a test steers: it runs each line of JSON on stdin as Python, and answers with one."""

import ctypes
import itertools
import json
import os
import sys
import time

import allocation_paths
import cuda_api
import gpu_load


def code_of(call, *arguments):
    try:
        call(*arguments)
    except cuda_api.CudaError as error:
        return error.code
    return 0


def run(source, scope):
    try:
        expression = compile(source, "<test>", "eval")
    except SyntaxError:
        return exec(source, scope)
    return eval(expression, scope)


def main():
    cuda = cuda_api.Cuda()
    scope = vars(ctypes) | vars(cuda_api) | vars(allocation_paths) | vars(gpu_load)
    scope |= {"itertools": itertools, "os": os, "time": time, "cuda": cuda, "code_of": code_of}
    scope["alloc"] = lambda mib: code_of(allocation_paths.plain, cuda, mib * cuda_api.MIB)
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line), scope), default=repr), flush=True)


if __name__ == "__main__":
    main()
