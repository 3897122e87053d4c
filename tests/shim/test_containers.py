"""The shim as a container gets it: by mounts alone, with an empty environment and a read-only root."""

import os
import platform
import subprocess

import pytest

from tests.shim.container import DRIVER_DIR, Container, host_glibc, musl_libc, old_glibc
from tests.shim.harness import PROGRAMS, compile_program
from tests.support.nvidia_files import real_drivers

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and os.environ.get("CI") != "true", reason="mount namespaces need root"
)

GRANTED, REFUSED = "0 2048", "2 2048"
HELLO = '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }\n'


@pytest.fixture
def container(tmp_path, machine, client):
    made = Container(tmp_path, machine, host_glibc())
    made.add(client, "client")
    return made


@pytest.fixture
def hello(tmp_path):
    (tmp_path / "hello.c").write_text(HELLO)
    return tmp_path / "hello.c"


@pytest.mark.parametrize("uid", [0, 65534, 1_000_680_000])
def test_the_limit_holds_for_any_uid_with_no_variable(container, uid):
    assert container.run("/client", 1700, uid=uid) == GRANTED
    assert container.run("/client", 1900, uid=uid) == REFUSED  # with the context


@pytest.mark.parametrize("library", ["libcuda.so.1", "libcuda.so"])
@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"LD_LIBRARY_PATH": DRIVER_DIR, "LD_PRELOAD": ""},
        {"CUDA_DISABLE_CONTROL": "true", "CUDA_DEVICE_MEMORY_LIMIT": "16g", "GPUPOOL_MEMORY": "16Gi"},
        {"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VISIBLE_DEVICES": "0,1,2", "LD_BIND_NOW": "1"},
    ],
    ids=["none", "library path", "other limiters'", "devices"],
)
def test_no_variable_lifts_the_limit(container, library, variables):
    assert container.run("/client", 3000, library, **variables) == REFUSED


def test_users_of_one_container_share_its_limit_and_a_restart_starts_clean(container):
    with container.start("/client", 1500, uid=1000) as holder:
        assert holder.stdout.readline().strip() == GRANTED
        assert container.run("/client", 1000, uid=2000) == REFUSED
    assert container.run("/client", 1500, uid=2000) == GRANTED


@pytest.mark.parametrize("found_by", ["library path", "loader cache"])
@pytest.mark.parametrize("library", ["libcuda.so.1", "libcuda.so"])
def test_a_newer_compat_library_is_used_and_limited(container, machine, found_by, library):
    node_driver = container.root / DRIVER_DIR.lstrip("/") / f"libcuda.so.{machine.driver_version}"
    compat = container.add(node_driver, "compat/libcuda.so.999.1")
    for link in ("libcuda.so.1", "libcuda.so"):
        compat.with_name(link).symlink_to(compat.name)
    node_driver.write_bytes(real_drivers()[0].libcuda.read_bytes())  # would find no card, if it were chosen
    if found_by == "loader cache":
        container.write("etc/ld.so.conf", "/compat\n/lib64\n/usr/lib64\n")
        container.update_loader_cache()
    variables = {"LD_LIBRARY_PATH": "/nowhere:/compat"} if found_by == "library path" else {}
    assert container.run("/client", 3000, library, **variables) == REFUSED


@pytest.mark.parametrize("glibc", [host_glibc, old_glibc], ids=["the host's glibc", "glibc 2.17"])
@pytest.mark.parametrize("linked", [False, True], ids=["dlopen", "linked without libdl"])
def test_programs_are_limited_however_they_load_the_driver(tmp_path, machine, client, glibc, linked):
    container = Container(tmp_path, machine, glibc())
    if linked:
        client = compile_program(
            PROGRAMS / "client.c", "-DLINKED", container.mounts[0].host_path / "libcuda.so.1"
        )
    container.add(client, "client")
    assert [container.run("/client", mib) for mib in (1000, 3000)] == [GRANTED, REFUSED]


@pytest.mark.parametrize("glibc", [host_glibc, old_glibc], ids=["the host's glibc", "glibc 2.17"])
def test_an_image_with_libc_alone_starts_as_usual(tmp_path, machine, hello, glibc):
    container = Container(tmp_path, machine, glibc(), libraries=())
    container.add(compile_program(hello), "hello")
    (tmp_path / "tenant/limits/limits").unlink()
    assert container.run("/hello") == "hello"


def test_a_static_image_starts_as_usual(tmp_path, machine, hello):
    container = Container(tmp_path, machine, glibc=None)
    subprocess.run(["cc", "-static", hello, "-o", container.root / "hello"], check=True)
    assert container.run("/hello") == "hello"


def test_a_musl_image_starts_as_usual(tmp_path, machine, hello):
    container = Container(tmp_path, machine, glibc=None)
    loader = f"/lib/ld-musl-{platform.machine()}.so.1"
    container.add(musl_libc(), loader)
    hello.write_text('int puts(const char *); void exit(int); void _start(void) { exit(puts("hello") < 0); }')
    build = ["cc", "-nostdlib", hello, f"-L{musl_libc().parent}", "-lc", f"-Wl,--dynamic-linker={loader}"]
    subprocess.run([*build, "-o", container.root / "hello"], check=True)
    assert container.run("/hello") == "hello"
