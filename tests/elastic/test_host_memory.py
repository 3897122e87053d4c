import pytest

from gpupool.agent.elastic.host_memory import HostMemory
from gpupool.agent.elastic.memory_cgroups import MemoryCgroups
from gpupool.model.sizes import MIB


class Host:
    """Processes 1 and 2 are in containers of one pod. Each cgroup uses 1000 MiB, 300 of them droppable."""

    def __init__(self, folder, version, available_mib=100_000):
        self.version, proc = version, folder / "proc"
        self.root = folder / "cgroup" / ("memory" if version == 1 else "")
        for pid in (1, 2):
            (proc / str(pid)).mkdir(parents=True)
            lines = f"4:memory:/pods/pod/{pid}\n0::/\n" if version == 1 else f"0::/pods/pod/{pid}\n"
            (proc / str(pid) / "cgroup").write_text(lines)
            self.limit(f"pods/pod/{pid}", None)
        (proc / "meminfo").write_text(f"MemFree: 1 kB\nMemAvailable:   {available_mib * 1024} kB\n")
        self.memory = HostMemory(MemoryCgroups(folder / "cgroup", proc=proc), margin_mib=1024)

    def limit(self, path, mib, used_mib=1000, active_file_mib=0):
        if self.version == 1:
            limit = mib * MIB if mib else 2**63 - 4096
            files = {"limit_in_bytes": limit, "usage_in_bytes": used_mib * MIB}
            files["stat"] = f"inactive_file 0\ntotal_inactive_file {300 * MIB}"
            files["stat"] += f"\ntotal_active_file {active_file_mib * MIB}"
        else:
            files = {"max": mib * MIB if mib else "max", "high": "max", "current": used_mib * MIB}
            files["stat"] = f"active_file {active_file_mib * MIB}\ninactive_file {300 * MIB}"
        (self.root / path).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.root / path / f"memory.{name}").write_text(f"{content}\n")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("path", ["pods/pod/1", "pods/pod", "pods"])
def test_every_limit_above_the_process_counts(tmp_path, version, path):
    host = Host(tmp_path, version)
    host.limit(path, 4000)
    room_mib = 4000 - 700 - 128
    assert host.memory.shortage({1: room_mib}, {}) is None
    assert "Raise the limit by 10 MiB" in host.memory.shortage({1: room_mib + 10}, {})
    assert (host.memory.shortage({1: room_mib}, {2: 1}) is None) == (path == "pods/pod/1")


@pytest.mark.parametrize("version", [1, 2])
def test_the_room_is_judged_by_the_peak_less_page_cache_and_checkpoints(tmp_path, version):
    host = Host(tmp_path, version)
    for used_mib, cached_mib, parked_mib, moving in (
        (2000, 0, 0, ()),
        (3900, 2500, 0, ()),
        (3000, 0, 0, {1}),
        (3000, 0, 2000, ()),
        (1000, 0, 0, ()),
    ):
        host.limit("pods/pod/1", 4000, used_mib, cached_mib)
        assert not host.memory.watch({1: parked_mib}, moving)
    room_mib = 4000 - 1700 - 128
    assert host.memory.shortage({1: room_mib}, {}) is None
    assert "Raise the limit by 10 MiB" in host.memory.shortage({1: room_mib + 10}, {})
    host.memory.watch({}, ())  # the program has ended, and the next starts afresh
    assert host.memory.shortage({1: room_mib + 10}, {}) is None


def test_a_parked_process_runs_low_half_way_from_its_peak_to_the_limit(tmp_path):
    host = Host(tmp_path, 2)
    for used_mib, parked_mib, cramped in ((1000, 0, set()), (3650, 2000, set()), (3652, 2000, {1})):
        host.limit("pods/pod/1", 4000, used_mib)
        assert host.memory.watch({1: parked_mib, 2: 2000, 99: 0}, ()) == cramped


def test_the_machine_keeps_its_margin_beside_parkings_under_way(tmp_path):
    memory = Host(tmp_path, 2, available_mib=5120).memory
    assert memory.shortage({1: 4096}, {}) is None
    assert "the machine is 100 MiB short" in memory.shortage({1: 4096}, {99: 100})


def test_what_cannot_be_read_is_no_room(tmp_path):
    host = Host(tmp_path, 2)
    assert "cannot be read" in host.memory.shortage({99: 1}, {})
    (tmp_path / "proc/1/cgroup").write_text("0::/../../elsewhere\n")
    assert "out of sight" in host.memory.shortage({1: 1}, {})
