"""What a side hands to the stopwatch, and how results from different processes are compared."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problem import Problem, normal

REDUCERS = ("sum", "mean", "max")
# Relative error allowed. Random draws differ between libraries, so there only totals can agree.
_TOLERANCE = defaultdict(lambda: 2e-3, {"sample": 0.05, "process": 0.05})


class Case(NamedTuple):
    run: Callable[[], Any]  # What is timed.
    results: Callable[[], Sequence[Any]]  # The same work, without dropout, as NumPy arrays.


class Form(NamedTuple):
    """One way to do some workloads."""

    label: str
    workloads: tuple[str, ...]
    build: Callable[[Problem], Case]
    slow: bool = False  # Left out unless the row or the user asks for it.


class Forms(list):
    """A side's forms; `@forms.add(label, *workloads)` registers a builder."""

    def add(self, label: str, *workloads: str, slow: bool = False) -> Callable:
        def register(build: Callable[[Problem], Case]) -> Callable[[Problem], Case]:
            self.append(Form(label, workloads, build, slow))
            return build

        return register


def each(prefix: str, names: Iterable[str] = REDUCERS) -> list[str]:
    return [f"{prefix}-{name}" for name in names]


class Library(NamedTuple):
    """The little that differs between tensor libraries when a case is put together."""

    tensor: Callable[..., Any]  # (array, requires_grad=False)
    numpy: Callable[[Any], np.ndarray]
    clear_grad: Callable[[Any], None] = lambda tensor: setattr(tensor, "grad", None)

    def forward(self, call: Callable[[], Any]) -> Case:
        return Case(call, lambda: [self.numpy(call())])

    def forward_backward(
        self, call: Callable[[], Any], inputs: Iterable[Any], parameters: Iterable[Any] = ()
    ) -> Case:
        """The output and the gradients of `inputs` are compared; `parameters` get theirs too."""
        inputs = list(inputs)
        leaves = [*inputs, *parameters]
        cotangent = cache(lambda *shape: self.tensor(normal("cotangent", *shape)))

        def run() -> Any:
            for leaf in leaves:
                self.clear_grad(leaf)
            out = call()
            out.backward(cotangent(*out.shape))
            return out

        return Case(run, lambda: [self.numpy(run()), *(self.numpy(x.grad) for x in inputs)])

    def layer(self, call: Callable[..., Any], arrays: dict[str, np.ndarray]) -> Case:
        inputs = {name: self.tensor(array, True) for name, array in arrays.items()}
        return self.forward_backward(lambda: call(**inputs), inputs.values())

    def training(self, loss: Callable[[bool], Any], first_weight: Any, optimizer: Any) -> Case:
        """`loss(training)` is a scalar. It and the first layer's gradient are compared."""
        zero_grad = getattr(optimizer, "zero_grad", None) or optimizer.clear_grad

        def step() -> None:
            zero_grad()
            loss(True).backward()
            optimizer.step()

        def results() -> list[np.ndarray]:
            value = loss(False)
            value.backward()
            return [self.numpy(value), self.numpy(first_weight.grad)]

        return Case(step, results)


def whole_process(*arguments: str) -> Case:
    """A new Python process that prints JSON with a test accuracy."""

    def run() -> list[float]:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [json.loads(done.stdout)["test_accuracy"]]

    return Case(run, run)


def csr_summary(indptr: Any, indices: Any) -> list[np.ndarray]:
    """Degrees and the sum of each row's ids: the order within a row may differ."""
    indptr = np.asarray(indptr)
    return [np.diff(indptr), np.add.reduceat(np.asarray(indices), indptr[:-1], dtype=np.int64)]


def fingerprint(array: Any) -> list[float]:
    """16 random projections of all the entries. They keep distances, and fit in a JSON file."""
    flat = np.ravel(array).astype(np.float32, copy=False)
    columns = 4099
    rows, rest = divmod(len(flat), columns)
    # einsum, since BLAS would leave threads spinning while the next case is timed.
    folded = np.einsum("r,rc->c", normal("rows", rows), flat[rest:].reshape(rows, columns))
    folded[:rest] += flat[:rest]
    return np.einsum("pc,c->p", normal("columns", 16, columns), folded).tolist()


def agree(workload: str, first: list[list[float]], second: list[list[float]]) -> bool:
    """Whether two cases' fingerprints match, array by array. NaN matches nothing."""
    return len(first) == len(second) and all(
        np.linalg.norm(np.subtract(a, b)) <= _TOLERANCE[workload] * np.linalg.norm(b)
        for a, b in zip(first, second)
    )
