"""`mp.bench.layer`: a user's send and recv, fused, unfused and on NumPy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import mpgraph as mp
from mpgraph.autograd.random import generator
from mpgraph.bench import machine, saved
from mpgraph.bench.arguments import check_seconds, choices, counts, listed, named
from mpgraph.bench.check import TOLERANCE, Expected, typical
from mpgraph.bench.contenders import Call
from mpgraph.bench.graphs import statistics
from mpgraph.bench.problem import PASSES
from mpgraph.bench.race import Contender, Trial, race, scheduled
from mpgraph.bench.report import Report
from mpgraph.bench.result import Result


def layer(
    g: Any,
    message_fn: Callable[[Any, Any, Any], Any],
    reduce_fn: Any,
    node_feats: Any = None,
    edge_feat: Any = None,
    *,
    src_feat: Any = None,
    dst_feat: Any = None,
    passes: str | Sequence[str] = "forward",
    parameters: mp.Tensor | Iterable[mp.Tensor] = (),
    threads: int | Sequence[int] | None = None,
    schedules: Mapping[str, int] | Sequence[Mapping[str, int]] = (),
    kernels: Any = (),
    save_kernels: str | PathLike | None = None,
    seconds: float = 0.1,
) -> Report:
    """Time `g.recv(g.send(message_fn, node_feats, edge_feat=edge_feat), reduce_fn)`.

    The rows are "fused", "unfused" and "numpy". Each is checked against the last.

    Args:
        g: The graph, with its edges in whatever order they have.
        message_fn: As in `send`.
        reduce_fn: As in `recv`.
        node_feats: As in `send`.
        edge_feat: As in `send`.
        src_feat: As in `send`.
        dst_feat: As in `send`.
        passes: "forward", and "backward", which also finds the gradients of the float features.
        parameters: Tensors that the functions use, whose gradients the backward pass finds too.
        threads: Thread counts; by default the current one.
        schedules: Dicts of arguments to `mp.schedule`. Each gets a fused row of its own.
        kernels: Files from `save_kernels`. Each replaces its original in a fused row of its own.
        save_kernels: A folder in which to write the fused kernels as files to edit.
        seconds: How long each call is repeated for.
    """
    check_seconds(seconds)
    thread_counts = counts("threads", mp.get_num_threads() if threads is None else threads)
    directions = choices("passes", passes, PASSES)
    parameters = [parameters] if isinstance(parameters, mp.Tensor) else listed(parameters)
    if not all(isinstance(x, mp.Tensor) for x in parameters):
        raise TypeError("parameters must be Tensors, such as those of `module.parameters()`.")
    if not hasattr(g, "send"):
        raise TypeError(f"g is {g!r}; expected a graph.")
    about = statistics(g) | {"graph": "graph", "kind": "layer"}
    about["reducer"] = getattr(reduce_fn, "__name__", str(reduce_fn))
    stream = generator().bit_generator
    start = stream.state
    named_features = {"src_feat": src_feat, "dst_feat": dst_feat, "edge_feat": edge_feat}

    def prepare(backward: bool) -> Call:
        nodes = _tensors(node_feats, backward)
        others = _tensors(named_features, backward)

        def forward() -> list[Any]:
            stream.state = start  # Every call draws the same dropout masks.
            return _leaves(g.recv(g.send(message_fn, nodes, **others), reduce_fn))

        if not backward:
            return partial(_without_gradients, forward)
        features = [x for x in _leaves([nodes, others]) if x.requires_grad]
        return _with_gradients(forward, [*features, *parameters])

    edits = named(kernels, _file_name)
    contenders = scheduled("fused", prepare, [{}, *listed(schedules)])
    contenders |= {name: saved.edited(path, prepare) for name, path in edits.items()}
    contenders |= {x: Contender(prepare, partial(mp.backend, x)) for x in ("unfused", "numpy")}
    if save_kernels is not None:
        Path(save_kernels).mkdir(parents=True, exist_ok=True)

    rows: list[Result] = []
    try:
        with mp.backend("numba"):
            trials = [_trial(prepare, direction == "backward") for direction in directions]
            result = trials[0].want[0].values
            about |= {"width": result[:1].size, "dtype": result.dtype.name}
            for count in thread_counts:
                with machine.threads(count):
                    for trial in trials:
                        case = about | {"threads": count, "backward": trial.problem}
                        rows += race(contenders, case, trial, None, seconds)
            for trial in trials if save_kernels is not None else ():
                saved.save(prepare(trial.problem), f"layer {about['reducer']}", save_kernels or "")
    finally:
        stream.state = start
    for name in edits.keys() - {row.implementation for row in rows}:
        raise ValueError(
            f"{name} replaces none of this layer's kernels. Keep its function's name, and the "
            "functions, shapes, dtypes and passes with which it was saved."
        )
    return Report.measured(rows)


def _file_name(path: Any) -> str:
    if not isinstance(path, str | PathLike):
        raise TypeError(f"kernels has {path!r}; a layer takes only files from save_kernels.")
    return Path(path).name


def _trial(prepare: Callable[[bool], Call], backward: bool) -> Trial:
    """Beside a kink such as relu's, rounding decides a gradient. So those count on average."""
    with mp.backend("numpy"):
        want = [typical("result", values) for values in prepare(False)()]
        gradients = prepare(True)()[len(want) :] if backward else []
    want += [Expected("gradient", values, on_average=True) for values in gradients]
    # A float64 result may have had float32 steps.
    return Trial(backward, want, TOLERANCE["float32"])


def _tensors(features: Any, backward: bool) -> Any:
    """New leaves, so that no gradient reaches the user's own Tensors."""
    if features is None:
        return None
    if isinstance(features, Mapping):
        return {name: _tensors(value, backward) for name, value in features.items()}
    array = features.numpy() if isinstance(features, mp.Tensor) else np.asarray(features)
    return mp.Tensor(array, requires_grad=backward and array.dtype.kind == "f")


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [] if value is None else [value]


def _without_gradients(forward: Call) -> list[np.ndarray]:
    with mp.no_grad():
        return [out.numpy() for out in forward()]


def _with_gradients(forward: Call, inputs: list[mp.Tensor]) -> Call:
    seeds: list[np.ndarray] = []

    def call() -> list[np.ndarray]:
        outputs = forward()
        tracked = [out for out in outputs if out.requires_grad]
        if not (tracked and inputs):
            raise ValueError("The result depends on no float feature, so it has no backward pass.")
        if not seeds:  # Not ones, for which a softmax's gradient is 0.
            rng = np.random.default_rng(0)
            seeds.extend(rng.standard_normal(out.shape).astype(out.dtype) for out in tracked)
        return [x.numpy() for x in (*outputs, *mp.grad(tracked, inputs, seeds))]

    return call
