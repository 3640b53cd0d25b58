"""Reading other programs' pickles without letting them run code.

An allow-list of names is not enough for NumPy: a pickled dtype sets its own flags and size, and so
can have raw bytes taken for pointers. `NUMPY` therefore holds stand-ins that check every field.
"""

import io
import math
import pickle
import re
from collections.abc import Mapping
from typing import IO, Any, ClassVar

import numpy as np


class Record:
    """A stand-in for a class whose instances are only data: `state` is the pickled `__dict__`."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DType:
    """Takes only the type code and byte order, and lets NumPy work out the rest."""

    def __init__(self, code: Any, align: Any = False, copy: Any = True) -> None:
        code = code.decode() if isinstance(code, bytes) else code
        if not re.fullmatch(r"[biufcSUO]\d{1,6}", code):
            raise pickle.UnpicklingError(f"arrays of type {code!r} are not allowed")
        self.dtype = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    """Starts empty, whatever it is asked for, and takes a state only if the sizes agree."""

    def __new__(cls, *ignored: Any) -> "_Array":
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        _, shape, described, fortran, data = state
        dtype = described.dtype
        if isinstance(data, str):  # How Python 2's bytes arrive.
            data = data.encode("latin1")
        kind, length = (list, 1) if dtype.hasobject else (bytes, dtype.itemsize)
        if self.size or type(data) is not kind or len(data) != math.prod(shape) * length:
            raise pickle.UnpicklingError("an array's data does not match its shape")
        super().__setstate__((1, shape, dtype, bool(fortran), data))  # type: ignore[arg-type]


def _scalar(described: _DType, data: bytes) -> Any:
    return np.frombuffer(data, described.dtype).item()


NUMPY: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _DType,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy._core.multiarray", "scalar"): _scalar,
}


# The unpickler written in Python, because the C one lets a 10-byte file claim a 64 GB memo.
class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    del dispatch[pickle.BYTEARRAY8[0]]  # It too allocates whatever size the file names.
    allowed: Mapping[tuple[str, str], Any]
    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return self.allowed[module, name]

    def _build(self) -> None:
        if callable(self.stack[-2]):
            raise pickle.UnpicklingError("it tries to change a class or function")
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]

    dispatch[pickle.BUILD[0]] = _build


def load(file: IO[bytes], allowed: Mapping[tuple[str, str], Any], encoding: str = "latin1") -> Any:
    """Unpickle the rest of `file`, which may name only the `(module, name)` keys of `allowed`.

    For arrays allow `NUMPY`, never NumPy's own classes; they come back as a subclass of ndarray,
    which `np.asarray` makes plain. A damaged or forbidden pickle raises ValueError.
    """
    unpickler = _Unpickler(io.BytesIO(file.read()), encoding=encoding)
    unpickler.allowed = allowed
    try:
        return unpickler.load()
    except Exception as error:  # Pickle documents that bad data can raise anything.
        reason = (
            error if isinstance(error, pickle.UnpicklingError) else f"it is damaged ({error!r})"
        )
        raise ValueError(f"Cannot read {getattr(file, 'name', 'the pickle')}: {reason}.") from error
