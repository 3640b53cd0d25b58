"""Machine code on disk. A missing, damaged or unwritable entry only costs a compile."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES = 64 << 20
_SUFFIX = ".mpkernel"
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """`MPGRAPH_CACHE`, else a folder of this user's own, since the entries are code."""
    return Path(os.environ.get("MPGRAPH_CACHE") or user_cache_path("mpgraph") / "kernels")


def entries() -> list[Path]:
    """The cache's own files, with any that a killed process left half written."""
    return list(folder().glob(f"*{_SUFFIX}"))


def clear() -> None:
    for path in entries():
        path.unlink(missing_ok=True)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        stored = (folder() / (key + _SUFFIX)).read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(suffix=_SUFFIX, dir=folder())
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(draft, folder() / (key + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        _drop_oldest()


def _drop_oldest() -> None:
    facts = {path: path.stat() for path in entries()}
    excess = sum(fact.st_size for fact in facts.values()) - MAX_BYTES
    for path in sorted(facts, key=lambda path: facts[path].st_mtime):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= facts[path].st_size
