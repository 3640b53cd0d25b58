"""Nested state as one file: NumPy's .npz with a JSON header. It holds no pickles."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from mpgraph.atomic import replacing
from mpgraph.tensor import Tensor

HEADER = "mpgraph state 1"


def save(state: Any, path: str | PathLike) -> None:
    """Write arrays, numbers, strings and None, in dicts, lists and tuples. A Tensor is its array.

    If that fails, an earlier file of the same name stays whole.
    """
    if not isinstance(path, str | PathLike):
        raise TypeError(f"Write mp.save(state, path); the path is a {type(path).__name__} here.")
    arrays: dict[str, Any] = {}
    arrays[HEADER] = json.dumps(_encoded(state, arrays, "state")).encode()
    with replacing(path) as file:
        np.savez(file, **arrays)


def load(path: str | PathLike) -> Any:
    """What `mp.save` wrote. Nothing in the file is run."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return json.loads(arrays[HEADER].item(), object_hook=lambda x: _decoded(x, arrays))
        except Exception as error:  # Damage shows as any of a dozen types.
            raise ValueError(
                f"{path} is not a file of mp.save, or it is truncated or damaged "
                f"({type(error).__name__}: {error})."
            ) from error


def _encoded(value: Any, arrays: dict[str, Any], where: str) -> Any:
    """What JSON has no word for becomes `{kind: content}`. Arrays are added to `arrays`."""
    if isinstance(value, Tensor):
        value = value.numpy()
    is_scalar = isinstance(value, np.generic)
    if (is_scalar or type(value) in (np.ndarray, np.memmap)) and not value.dtype.hasobject:
        name = str(len(arrays))
        arrays[name] = value
        return {"scalar" if is_scalar else "array": name}
    if isinstance(value, Mapping):
        return {"dict": [_encoded_entry(key, part, arrays, where) for key, part in value.items()]}
    if isinstance(value, list | tuple):
        parts = [_encoded(part, arrays, f"{where}[{i}]") for i, part in enumerate(value)]
        return parts if isinstance(value, list) else {"tuple": parts}
    if isinstance(value, int | float | str | None):
        return value
    advice = " Save its state_dict()." if hasattr(value, "state_dict") else ""
    raise TypeError(
        f"{where} is a {type(value).__name__}, but mp.save takes plain arrays, numbers, strings "
        f"and None, in dicts, lists and tuples.{advice}"
    )


def _encoded_entry(key: Any, value: Any, arrays: dict[str, Any], where: str) -> list[Any]:
    if isinstance(key, Tensor):
        raise TypeError(f"A key of {where} is a Tensor; use names or numbers.")
    return [
        _encoded(key, arrays, f"A key of {where}"),
        _encoded(value, arrays, f"{where}[{key!r}]"),
    ]


def _decoded(tagged: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    [(kind, content)] = tagged.items()
    if kind == "array":
        return arrays[content]
    if kind == "scalar":
        return arrays[content][()]
    return {"dict": dict, "tuple": tuple}[kind](content)
