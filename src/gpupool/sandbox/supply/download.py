"""Downloads that are retried, and checked against their SHA-256."""

import hashlib
import http.client
import time
import urllib.error
import urllib.request

from gpupool.errors import GpupoolError

ATTEMPTS = 3
TIMEOUT_S = 60


def download(url: str, sha256: str | None = None) -> bytes:
    content = _read(url)
    if sha256 is not None and hashlib.sha256(content).hexdigest() != sha256:
        raise GpupoolError(
            f"{url} does not match its checksum. The mirror may be in the middle of an update: try again."
        )
    return content


def _read(url: str) -> bytes:
    attempt = 1
    while True:
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_S) as response:
                return bytes(response.read())
        except (OSError, http.client.HTTPException) as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused or attempt == ATTEMPTS:
                raise GpupoolError(
                    f"could not download {url}: {error}. Check the network, and https_proxy if you need one."
                ) from error
        time.sleep(attempt / 2)
        attempt += 1
