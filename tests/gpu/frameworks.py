"""Runs one framework on a real card, and prints what it saw as JSON.

"values" must not depend on the shim. With --past-mib, it also asks for that much, and then goes on.
"""

import argparse
import json
import time

MIB = 1 << 20


def refused(allocate, error_type):
    try:
        allocate()
    except error_type:
        return True
    return False


def torch_model():
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 64, 3), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten()]
    layers += [torch.nn.Linear(1024, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images, labels = torch.randn(256, 3, 96, 96).cuda(), torch.randint(10, (256,)).cuda()

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def torch_training(past_mib):
    import torch

    def allocate():
        return torch.empty(past_mib * MIB, dtype=torch.uint8, device="cuda")

    was_refused = past_mib and refused(allocate, torch.cuda.OutOfMemoryError)
    step = torch_model()
    return [step().item() for _ in range(5)], torch.cuda.mem_get_info()[1], was_refused


def pytorch(past_mib):
    import torch

    losses, total_bytes, was_refused = torch_training(past_mib)
    counter, graph = torch.zeros(1024, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += torch.ones_like(counter)
    for _ in range(3):
        graph.replay()
    return [*losses, counter.sum().item()], total_bytes, was_refused


def cupy(past_mib):
    import cupy

    was_refused = past_mib and refused(
        lambda: cupy.empty(past_mib * MIB, "u1"), cupy.cuda.memory.OutOfMemoryError
    )
    matrix = cupy.sin(cupy.arange(512 * 512, dtype="f8")).reshape(512, 512)
    values = [float(abs(matrix @ matrix).sum()), float(abs(cupy.fft.fft2(matrix)).sum())]
    return values, cupy.cuda.runtime.memGetInfo()[1], was_refused


def jax(past_mib):
    import jax
    import jax.numpy as jnp

    device = jax.devices("gpu")[0]
    matrix = jnp.sin(jnp.arange(512 * 512.0)).reshape(512, 512)
    gradient = jax.jit(jax.grad(lambda m: jnp.tanh(m @ m).sum()))(matrix)

    def allocate():
        return jnp.zeros((past_mib, MIB), "uint8").block_until_ready()

    was_refused = past_mib and refused(allocate, (jax.errors.JaxRuntimeError, ValueError))
    # JAX tells only the size of its pool, which is three quarters of the card that it sees.
    return [float(abs(gradient).sum())], device.memory_stats()["bytes_limit"] / 0.75, was_refused


def triton(past_mib):
    import torch
    from triton_kernel import add

    def allocate():
        return torch.empty(past_mib * MIB, dtype=torch.uint8, device="cuda")

    was_refused = past_mib and refused(allocate, torch.cuda.OutOfMemoryError)
    numbers = torch.arange(1 << 20, dtype=torch.float32, device="cuda")
    sums = torch.empty_like(numbers)
    add[(1024,)](numbers, numbers, sums, block=1024)
    return [sums.double().sum().item()], torch.cuda.mem_get_info()[1], was_refused


def training_step_ms():
    step, timings = torch_model(), []
    for _ in range(12):
        started = time.perf_counter()
        for _ in range(50):
            loss = step()
        loss.item()
        timings.append((time.perf_counter() - started) * 1000 / 50)
    return sorted(timings[1:])[5]


FRAMEWORKS = {"torch": pytorch, "torch-training": torch_training, "cupy": cupy, "jax": jax, "triton": triton}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*FRAMEWORKS, "training-step"])
    parser.add_argument("--past-mib", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.name == "training-step":
        print(json.dumps({"step_ms": training_step_ms()}))
        return
    values, total_bytes, was_refused = FRAMEWORKS[arguments.name](arguments.past_mib)
    print(json.dumps({"values": values, "total_mib": round(total_bytes / MIB), "refused": bool(was_refused)}))


if __name__ == "__main__":
    main()
