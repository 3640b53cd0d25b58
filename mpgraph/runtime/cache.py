"""Machine code on disk. A missing, damaged or unwritable entry only costs a compile."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG, S_IWGRP, S_IWOTH

from platformdirs import user_cache_path

from mpgraph.atomic import drafting

MAX_BYTES = 64 << 20
_SUFFIX = ".mpkernel"
_DIGEST_BYTES = hashlib.sha256().digest_size
_UNUSABLE = (OSError, RuntimeError)  # The second means that there is no home folder.


def folder() -> Path:
    """`MPGRAPH_CACHE`, else a folder of this user's own, since the entries are code."""
    chosen = os.environ.get("MPGRAPH_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("mpgraph") / "kernels"


def entries() -> list[Path]:
    """The cache's own files, with any that a killed process left half written."""
    return [*folder().glob(f"*{_SUFFIX}"), *folder().glob(f".*{_SUFFIX}.partial-*")]


def clear() -> None:
    for path in entries():
        path.unlink(missing_ok=True)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _open_entry(path: str, flags: int) -> int:
    """An entry will be run, so refuse one that another user could have written or pointed at."""
    if os.name != "posix":
        return os.open(path, flags)
    handle = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    facts = os.fstat(handle)
    private = facts.st_uid in (0, os.geteuid()) and not facts.st_mode & (S_IWGRP | S_IWOTH)
    if not (private and S_ISREG(facts.st_mode)):
        os.close(handle)
        raise PermissionError(path)
    return handle


def read(key: str) -> bytes | None:
    try:
        with open(folder() / (key + _SUFFIX), "rb", opener=_open_entry) as file:
            stored = file.read()
    except _UNUSABLE:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    with suppress(*_UNUSABLE):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with drafting(folder() / (key + _SUFFIX)) as draft:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(_checksum(key, code) + code)
        _drop_oldest()


def _drop_oldest() -> None:
    facts = {path: path.lstat() for path in entries()}
    excess = sum(fact.st_size for fact in facts.values()) - MAX_BYTES
    for path in sorted(facts, key=lambda path: facts[path].st_mtime):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= facts[path].st_size
