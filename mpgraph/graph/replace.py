"""Replacing a folder so that, wherever the process dies, the old or the new one is whole.

No portable call swaps two folders. So the old one is first renamed to `.NAME.previous`, where
`current` finds it until the new one has taken its place.
"""

import glob
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def current(target: Path) -> Path:
    """Where the latest whole version of `target`, a resolved path, is."""
    return _previous(target) if not target.exists() and _previous(target).exists() else target


@contextmanager
def replacing(target: Path, check_replaceable: Callable[[Path], None]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `target`, a resolved path, if all goes well."""
    _restore(target)
    check_replaceable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.partial-{'?' * 32}"):
        _discard(leftover, target)
    draft = _partial(target)
    draft.mkdir()
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        check_replaceable(target)  # Again, because writing may have taken minutes.
        if target.exists():
            _discard(_previous(target), target)
            target.rename(_previous(target))
        draft.rename(target)
        _discard(_previous(target), target)
    finally:
        _restore(target)
        shutil.rmtree(draft, ignore_errors=True)


def _previous(target: Path) -> Path:
    return target.parent / f".{target.name}.previous"


def _partial(target: Path) -> Path:
    return target.parent / f".{target.name}.partial-{uuid.uuid4().hex}"


def _restore(target: Path) -> None:
    if current(target) != target:
        _previous(target).rename(target)


def _discard(folder: Path, target: Path) -> None:
    """Rename first, so that a half-deleted folder is never under a name that anyone trusts."""
    doomed = _partial(target)
    with suppress(FileNotFoundError):
        folder.rename(doomed)
    shutil.rmtree(doomed, ignore_errors=True)
