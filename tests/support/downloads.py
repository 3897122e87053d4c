"""Other people's files that tests need, fetched into the sandbox's cache and never shipped."""

import asyncio
import platform

from gpupool.sandbox.supply.cache import cached_folder
from gpupool.sandbox.supply.debian import unpack_deb
from gpupool.sandbox.supply.debian_mirror import find_mirror, read_index, stanzas
from gpupool.sandbox.supply.download import download


def debian_files(suite, component, names):
    def fetch(folder):
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        mirror, index = read_index(find_mirror(), suite, architecture, component)
        for package in stanzas(index):
            if package["Package"] in names:
                unpack_deb(download(f"{mirror}/{package['Filename']}", package["SHA256"]), folder)

    return cached_folder(f"{names[0]}-{suite}", (names, platform.machine()), fetch)


def conda_files(spec):
    """One package, without its dependencies."""

    def fetch(folder):
        import rattler
        from rattler.package_streaming import extract

        async def builds():
            platforms = [rattler.Subdir.current(), "noarch"]
            return await rattler.Gateway().query(["conda-forge"], platforms, [spec], recursive=False)

        records = [record for found in asyncio.run(builds()) for record in found]
        record = max(records, key=lambda record: record.build_number)
        archive = folder / record.file_name
        archive.write_bytes(download(record.url, record.sha256.hex()))
        extract(archive, folder / "files")
        archive.unlink()

    return cached_folder(spec.partition("=")[0], (spec, platform.machine()), fetch)
