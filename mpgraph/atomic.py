"""Replacing a file or folder so that a crash or a full disk leaves the old or the new one whole.

The new version is written as a draft beside the old one, and then renamed. No portable call swaps
two folders. So an old folder is first renamed to `.NAME.previous`, where `current` finds it until
the new one has taken its place.
"""

import glob
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yield an unused path. The file or folder made there replaces `target` if all goes well."""
    draft = _unused(target)
    try:
        yield draft
        if draft.is_dir():
            _swap_folders(draft, target)
        else:
            os.replace(draft, target)
    finally:
        _remove(draft)


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once it is complete and on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device stays what it is.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    try:
        with drafting(target) as draft, open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def current(target: Path) -> Path:
    """Where the latest whole version of the folder `target` is."""
    return _previous(target) if not target.exists() and _previous(target).exists() else target


def recover(target: Path) -> None:
    """Clean up after a process that died while it replaced the folder `target`."""
    _restore(target)
    for leftover in target.parent.glob(glob.escape(_draft_prefix(target)) + "?" * 32):
        _discard(leftover, target)


def _swap_folders(draft: Path, target: Path) -> None:
    try:
        if target.exists():
            _discard(_previous(target), target)
            target.rename(_previous(target))
        draft.rename(target)
        _discard(_previous(target), target)
    finally:
        _restore(target)


def _previous(target: Path) -> Path:
    return target.parent / f".{target.name}.previous"


def _draft_prefix(target: Path) -> str:
    """Short whatever the target's name is, since a name has at most 255 bytes."""
    return f".{zlib.crc32(os.fsencode(target.name)):08x}{target.suffix[:16]}.partial-"


def _unused(target: Path) -> Path:
    return target.parent / (_draft_prefix(target) + uuid.uuid4().hex)


def _restore(target: Path) -> None:
    if current(target) != target:
        _previous(target).rename(target)


def _discard(folder: Path, target: Path) -> None:
    """Rename first, so that a half-deleted folder is never under a name that anyone trusts."""
    doomed = _unused(target)
    with suppress(FileNotFoundError):
        folder.rename(doomed)
    _remove(doomed)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
