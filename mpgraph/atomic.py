"""Replacing a file or folder so that a crash or a full disk leaves the old or the new one whole.

The new version is written as a draft beside the old one, and then renamed. No portable call swaps
two folders. So an old folder is first renamed to `.NAME.previous`, where `current` finds it until
the new one has taken its place.

Windows will not rename a folder while a file in it is open or mapped. The new version then goes
inside the old folder, as `@version-1`, `@version-2` and so on, where `current` finds the highest.
"""

import glob
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_VERSION = "@version-"
_REPLACED = "@replaced.json"  # In a version: the files that were in the folder before it.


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
    folder = _previous(target) if _is_half_swapped(target) else target
    number = _last_version(folder)
    return folder / f"{_VERSION}{number}" if number else folder


def leftovers(target: Path) -> set[Path]:
    """What may remain in `target` of earlier versions that were in use, and the list of it."""
    listing = current(target) / _REPLACED
    if not listing.exists():
        return set()
    return {listing, *(target / name for name in json.loads(listing.read_bytes()))}


def recover(target: Path) -> None:
    """Clean up after a process that died while it replaced the folder `target`."""
    _restore(target)
    for draft in target.parent.glob(glob.escape(_draft_prefix(target)) + "?" * 32):
        with suppress(PermissionError):
            _discard(draft, target)


def _swap_folders(draft: Path, target: Path) -> None:
    try:
        if target.exists():
            _discard(_previous(target), target)
            try:
                target.rename(_previous(target))
            except PermissionError:
                _put_inside(draft, target)
                return
        draft.rename(target)
        _discard(_previous(target), target)
    finally:
        _restore(target)


def _put_inside(draft: Path, target: Path) -> None:
    old = sorted(target.rglob("*"), reverse=True)  # A folder comes after its files.
    with replacing(draft / _REPLACED) as file:
        file.write(json.dumps([path.relative_to(target).as_posix() for path in old]).encode())
    draft.rename(target / f"{_VERSION}{_last_version(target) + 1}")
    for path in old:
        with suppress(OSError):  # What is in use stays until the next time.
            (path.rmdir if path.is_dir() else path.unlink)()


def _last_version(folder: Path) -> int:
    numbers = [path.name.removeprefix(_VERSION) for path in folder.glob(_VERSION + "*")]
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def _is_half_swapped(target: Path) -> bool:
    return not target.exists() and _previous(target).exists()


def _previous(target: Path) -> Path:
    return target.parent / f".{target.name}.previous"


def _draft_prefix(target: Path) -> str:
    """Short whatever the target's name is, since a name has at most 255 bytes."""
    return f".{zlib.crc32(os.fsencode(target.name)):08x}{target.suffix[:16]}.partial-"


def _unused(target: Path) -> Path:
    return target.parent / (_draft_prefix(target) + uuid.uuid4().hex)


def _restore(target: Path) -> None:
    if _is_half_swapped(target):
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
