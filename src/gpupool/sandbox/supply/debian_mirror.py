"""Finds a Debian mirror, and reads a suite's package index from it in a way that can be trusted."""

import lzma
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.sandbox.supply.download import download

MIRROR_VARIABLE = "GPUPOOL_DEBIAN_MIRROR"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
DEBIAN_SUITES = {"bullseye", "bookworm", "trixie", "forky", "duke", "sid", "oldstable", "testing", "unstable"}
# Ubuntu and its relatives have no Debian source, but ship this description of Debian's archive.
APT_TEMPLATE = "usr/share/python-apt/templates/Debian.info"


def find_mirror(root: Path = Path("/")) -> str:
    mirror = os.environ.get(MIRROR_VARIABLE) or next(_configured_mirrors(root), None)
    if mirror is None:
        raise GpupoolError(
            "the sandbox's nodes are made of Debian packages, and this host's settings name no Debian "
            f"mirror. Set {MIRROR_VARIABLE} to any address on Debian's list of mirrors, "
            "in the form https://HOST/debian."
        )
    if not mirror.startswith(("http://", "https://", "file://")):
        raise GpupoolError(f"{MIRROR_VARIABLE} is {mirror!r}. Write it in the form https://HOST/debian.")
    return mirror.rstrip("/")


def _configured_mirrors(root: Path) -> Iterator[str]:
    apt = root / "etc/apt"
    for path in [apt / "sources.list", *sorted(apt.glob("sources.list.d/*"))]:
        if path.suffix in (".list", ".sources") and path.is_file():
            for address, suites in _sources(path):
                # Other vendors name their suites after Debian's too, but sign them with their own keys.
                is_debian = "debian" in address and DEBIAN_SUITES.intersection(suites)
                if is_debian and (mirror := _direct_address(address, root)):
                    yield mirror
    if (root / APT_TEMPLATE).is_file():
        yield from re.findall(r"^BaseURI: (\S+)", (root / APT_TEMPLATE).read_text(errors="replace"), re.M)


def _sources(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The address and suites of each source with a `main` component that Debian's keys may sign."""
    text = re.sub(r"^\s*#.*\n?", "", path.read_text(errors="replace"), flags=re.M)
    for options, address, suite in re.findall(r"^\s*deb\s+(\[.*?\]\s+)?(\S+)\s+(\S+).*\bmain\b", text, re.M):
        if "signed-by" not in options or "debian-archive" in options:
            yield address, [suite]
    for stanza in stanzas(text) if path.suffix == ".sources" else ():
        usable = stanza.get("Enabled") != "no" and "main" in stanza.get("Components", "").split()
        if usable and "debian-archive" in stanza.get("Signed-By", "debian-archive"):
            for address in stanza.get("URIs", "").split():
                yield address, stanza.get("Suites", "").split()


def _direct_address(address: str, root: Path) -> str | None:
    """Debian's cloud images keep their mirrors in a file."""
    if address.startswith("mirror+file:"):
        listing = root / address.removeprefix("mirror+file:").lstrip("/")
        address = next(iter(listing.read_text().split()), "") if listing.is_file() else ""
    return address if address.startswith(("http://", "https://")) else None


def stanzas(text: str) -> Iterator[dict[str, str]]:
    """The paragraphs of a Debian control file, less their continuation lines."""
    for paragraph in text.split("\n\n"):
        if fields := dict(re.findall(r"^([\w-]+): *(.*)$", paragraph, re.M)):
            yield fields


def read_index(mirror: str, suite: str, architecture: str, component: str = "main") -> tuple[str, str]:
    """The address to download from, and the text of the suite's Packages file.

    Every checksum descends from the Release file. Its signature is checked where the host has the means;
    elsewhere TLS has to vouch for the mirror.
    """
    release = None if mirror.startswith("file://") else _signed_release(f"{mirror}/dists/{suite}")
    if release is None:
        mirror = re.sub("^http://", "https://", mirror)
        release = download(f"{mirror}/dists/{suite}/InRelease")
    name = f"{component}/binary-{architecture}/Packages.xz"
    listed = re.search(rf"^ ([0-9a-f]{{64}}) +\d+ {re.escape(name)}$", release.decode(errors="replace"), re.M)
    if listed is None:
        raise GpupoolError(f"{mirror} has no {architecture} packages for {suite}. Set {MIRROR_VARIABLE}.")
    return mirror, lzma.decompress(download(f"{mirror}/dists/{suite}/{name}", listed[1])).decode()


def can_check_signatures() -> bool:
    return KEYRING.is_file() and shutil.which("gpgv") is not None


def _signed_release(suite_url: str) -> bytes | None:
    """None where this host has no key for the suite."""
    if not can_check_signatures():
        return None
    # InRelease holds its own signature, so a cache on the way cannot pair it with an older one.
    verify = ["gpgv", "--status-fd=2", f"--keyring={KEYRING}", "--output=-"]
    result = subprocess.run(
        verify, input=download(f"{suite_url}/InRelease"), capture_output=True, check=False
    )
    # The exit status will not do: a release has several signatures, and an older keyring lacks some keys.
    verdicts = set(re.findall(rb"^\[GNUPG:\] (\w+)", result.stderr, re.M))
    if b"GOODSIG" in verdicts and b"BADSIG" not in verdicts:
        return result.stdout
    if b"BADSIG" in verdicts or not verdicts & {b"NO_PUBKEY", b"EXPKEYSIG"}:
        raise GpupoolError(
            f"{suite_url}/InRelease is not signed by Debian. Set {MIRROR_VARIABLE} to another mirror."
        )
    return None
