"""Fetching, against a small Debian mirror in a folder."""

import hashlib
import io
import lzma
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpupool.errors import GpupoolError
from gpupool.sandbox.supply import debian_mirror
from gpupool.sandbox.supply.cache import cached_folder
from gpupool.sandbox.supply.debian import SUITE, Archive
from gpupool.sandbox.supply.debian_mirror import APT_TEMPLATE, MIRROR_VARIABLE, find_mirror

DEPENDS = {"tool": "adduser, libone (>= 1.0) | libother", "libone": "zlib1g", "zlib1g": "", "adduser": ""}


def deb(name):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz") as tar:
        for path in (f"./usr/bin/{name}", f"./usr/share/doc/{name}/README"):
            tar.addfile(tarfile.TarInfo(path))
    members = {"debian-binary": b"2.0\n", "control.tar.xz": b"odd", "data.tar.xz": data.getvalue()}
    return b"!<arch>\n" + b"".join(
        f"{member:48}{len(content):<10}`\n".encode() + content + b"\n" * (len(content) % 2)
        for member, content in members.items()
    )


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder, index = tmp_path / "mirror", ""
    lists = folder / "dists" / SUITE / "main/binary-amd64"
    lists.mkdir(parents=True)
    for name, depends in DEPENDS.items():
        (folder / f"{name}.deb").write_bytes(content := deb(name))
        checksum = hashlib.sha256(content).hexdigest()
        index += f"Package: {name}\nDepends: {depends}\nFilename: {name}.deb\nSHA256: {checksum}\n\n"
    (lists / "Packages.xz").write_bytes(packed := lzma.compress(index.encode()))
    line = f" {hashlib.sha256(packed).hexdigest()} {len(packed)} main/binary-amd64/Packages.xz"
    (folder / "dists" / SUITE / "InRelease").write_text(f"SHA256:\n{line}\n")
    monkeypatch.setenv(MIRROR_VARIABLE, folder.as_uri())
    return folder


def unpack_tool(root):
    archive = Archive.open("amd64")
    archive.unpack(archive.with_libraries(["tool"]), root)


def test_a_package_comes_with_its_libraries_and_no_docs(mirror, tmp_path):
    unpack_tool(tmp_path / "root")
    files = sorted(path.name for path in (tmp_path / "root").rglob("*") if path.is_file())
    assert files == ["libone", "tool", "zlib1g"]


@pytest.mark.parametrize("damaged", ["libone.deb", f"dists/{SUITE}/main/binary-amd64/Packages.xz"])
def test_a_damaged_download_is_refused(mirror, tmp_path, damaged):
    (mirror / damaged).write_bytes((mirror / damaged).read_bytes()[:-1])
    with pytest.raises(GpupoolError, match="does not match its checksum"):
        unpack_tool(tmp_path / "root")


def test_what_a_mirror_lacks_is_named(mirror):
    with pytest.raises(GpupoolError, match="no arm64 packages"):
        Archive.open("arm64")
    with pytest.raises(GpupoolError, match="no package containerd"):
        Archive.open("amd64").with_libraries(["containerd"])


@pytest.mark.skipif(not debian_mirror.can_check_signatures(), reason="needs gpgv and Debian's keyring")
def test_an_unsigned_release_is_refused(mirror):
    with pytest.raises(GpupoolError, match="not signed by Debian"):
        debian_mirror._signed_release((mirror / "dists" / SUITE).as_uri())


def test_with_no_keyring_plain_http_is_never_used(monkeypatch, tmp_path):
    def refuse(url):
        raise GpupoolError(url)

    monkeypatch.setattr(debian_mirror, "KEYRING", tmp_path / "absent")
    monkeypatch.setattr(debian_mirror, "download", refuse)
    with pytest.raises(GpupoolError, match=r"^https://mirror\.test/"):
        debian_mirror.read_index("http://mirror.test/debian", SUITE, "amd64")


VENDOR = "deb [arch=amd64 signed-by=/etc/vendor.gpg] https://vendor.test/debian bookworm main\n"
UBUNTU = "Types: deb\nURIs: http://mirror.test/ubuntu/\nSuites: noble\nComponents: main\n"
DEB822 = "Types: deb\n# URIs: http://old.test/debian\nURIs: {}\nSuites: {}\nComponents: main contrib\n\n"
HOSTS = {
    "one line each": {
        "etc/apt/sources.list": f"# deb http://old.test/debian sid main\n{VENDOR}"
        "deb http://right.test/debian/ bookworm main\n"
    },
    "deb822": {
        "etc/apt/sources.list.d/debian.sources": DEB822.format("http://fixes.test/debian", "trixie-security")
        + DEB822.format("http://right.test/debian", "trixie trixie-updates")
    },
    "cloud image": {
        "etc/apt/sources.list.d/debian.sources": DEB822.format("mirror+file:///etc/debian.list", "bookworm"),
        "etc/debian.list": "http://right.test/debian\n",
    },
    "Ubuntu": {
        "etc/apt/sources.list.d/ubuntu.sources": UBUNTU,
        APT_TEMPLATE: "BaseURI: http://right.test/debian/\n",
    },
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_mirror_comes_from_the_hosts_settings(host, tmp_path, monkeypatch):
    monkeypatch.delenv(MIRROR_VARIABLE, raising=False)
    for name, content in HOSTS[host].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert find_mirror(tmp_path) == "http://right.test/debian"


@pytest.mark.parametrize("setting", ["", "mirror.test/debian"])
def test_with_no_usable_mirror_it_says_what_to_set(setting, tmp_path, monkeypatch):
    monkeypatch.setenv(MIRROR_VARIABLE, setting)
    with pytest.raises(GpupoolError, match=f"{MIRROR_VARIABLE}.*https://HOST/debian"):
        find_mirror(tmp_path)


def test_an_interrupted_build_leaves_no_cache_entry(private_cache):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("part", 1, interrupted)
    folder = cached_folder("part", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_an_entry_is_built_once_for_each_input(private_cache):
    builds = []
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda number: cached_folder("part", number % 2, builds.append), range(16)))
    assert len(folders) == len(builds) == 2
