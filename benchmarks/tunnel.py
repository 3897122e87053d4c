"""Round trip and bandwidth on loopback: direct, through a plain pair of stunnel processes, and through the
tunnel. The three take turns in each round. Prints JSON, and exits 1 on a missed target.

Run it as `python -m benchmarks.tunnel`.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.shim_card import build_c
from gpupool.sandbox.supply.stunnel import standalone_stunnel
from gpupool.tunnel.proxy import stunnel_program
from tests.remote.engines import small_engine
from tests.remote.loopback import Pod, ServerPod, TenantPod, free_port, short_folder
from tests.support.waiting import eventually

TARGET_RATIO = 1.2
HOST = "127.0.0.1"
Address = tuple[str, int]


def start_stunnel(pod: Pod, peer: Pod, target: Address, *settings: str) -> Address:
    """With stunnel's defaults, the pod's own certificate, and no log of each connection."""
    port, trusted, file = free_port(), pod.root / "plain.trusted", pod.root / "plain.conf"
    trusted.write_text(peer.certificate)
    lines = ["foreground = yes", "syslog = no", "debug = warning", "[plain]", *settings]
    lines += [f"accept = {HOST}:{port}", "connect = {}:{}".format(*target)]
    lines += [f"cert = {pod.folders.keys}/leaf.pem", f"CAfile = {trusted}", "verifyChain = yes", ""]
    file.write_text("\n".join(lines))
    pod.start([stunnel_program(), file])
    return HOST, port


def open_paths(stack: ExitStack, folder: Path, program: Path) -> dict[str, Address]:
    direct = HOST, free_port()
    server = stack.enter_context(ServerPod(folder / "server")).open()
    server.start([program, "serve", str(direct[1])])
    server.start(server.confined(program, "serve", free_port()))
    tenant = stack.enter_context(TenantPod(folder / "tenant")).open(small_engine(), server.port)
    tenant.join(server)
    tenant.wait_for_state()
    plain = start_stunnel(tenant, server, start_stunnel(server, tenant, direct), "client = yes")
    return {"direct": direct, "stunnel": plain, "tunnel": tenant.entrance}


def measure(program: Path, address: Address, seconds: float) -> dict[str, float] | None:
    done = subprocess.run([program, "measure", *map(str, (*address, seconds))], capture_output=True)
    return None if done.returncode else json.loads(done.stdout)


def summarise(figure: str, rounds: list[dict[str, dict[str, float]]]) -> dict[str, object]:
    """A ratio above 1 means that the tunnel is the slower."""
    power = -1 if figure.endswith("_mb_s") else 1
    ratios = sorted((each["tunnel"][figure] / each["stunnel"][figure]) ** power for each in rounds)
    medians = {path: round(median(each[path][figure] for each in rounds), 1) for path in sorted(rounds[0])}
    summary = {"figure": figure, **medians, "ratio": round(median(ratios), 2)}
    summary["ratio_range"] = [round(ratios[0], 2), round(ratios[-1], 2)]
    return summary if figure == "connect_ms" else summary | {"ok": median(ratios) <= TARGET_RATIO}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure, path and round")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    os.environ["PATH"] = f"{standalone_stunnel()}/bin{os.pathsep}{os.environ['PATH']}"
    with short_folder() as folder, ExitStack() as stack:
        program = build_c("tunnel_load.c", folder / "load")
        paths, rounds = list(open_paths(stack, folder, program).items()), []
        eventually(lambda: all(measure(program, address, 0) for _, address in paths))
        for _ in range(arguments.rounds):
            paths.append(paths.pop(0))
            rounds.append({name: measure(program, address, arguments.seconds) for name, address in paths})
            if broken := [name for name, result in rounds[-1].items() if not result]:
                sys.exit(f"the connection broke: {', '.join(broken)}")
    summaries = [summarise(figure, rounds) for figure in rounds[0]["direct"]]
    print(*map(json.dumps, summaries), sep="\n")
    sys.exit(0 if all(each.get("ok", True) for each in summaries) else 1)


if __name__ == "__main__":
    main()
