"""Removes folders that a tenant could write: of any size and depth, and perhaps still changing."""

import logging
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


class Litter:
    """A folder is moved here at once, and emptied by a thread that nothing waits for."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._clearing = folder, threading.Lock()
        folder.mkdir(mode=0o700, exist_ok=True)
        if any(folder.iterdir()):  # an earlier agent did not finish
            self._start_clearing()

    def discard(self, path: Path) -> None:
        """Raises OSError."""
        path.rename(self._folder / secrets.token_hex(8))
        self._start_clearing()

    def _start_clearing(self) -> None:
        threading.Thread(target=self._clear, name="litter", daemon=True).start()

    def _clear(self) -> None:
        with self._clearing:
            try:
                with _opened(self._folder) as top:
                    while _clear_one_level(top):
                        pass
            except OSError as error:
                log.warning("clearing %s: %s", self._folder, error)


def _clear_one_level(top: int) -> bool:
    """Subfolders move up, so no path grows long and nothing recurses. Returns whether anything went."""
    progress = False
    for name in os.listdir(top):
        try:
            with _opened(name, top) as folder, os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        os.rename(entry.name, secrets.token_hex(8), src_dir_fd=folder, dst_dir_fd=top)
                    else:
                        os.unlink(entry.name, dir_fd=folder)
            os.rmdir(name, dir_fd=top)
            progress = True
        except OSError as error:
            log.warning("removing an old tenant's files: %s", error)
    return progress


@contextmanager
def _opened(name: Path | str, parent: int | None = None) -> Iterator[int]:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)
