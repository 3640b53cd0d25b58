"""Between torch's tensors and ours, with gradients of any order.

`borrow` makes a leaf of our graph on a torch tensor's memory. `export` computes Tensors and gives
them to torch, as one entry on its tape whose inputs are all the tensors that were borrowed.
"""

import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from mpgraph.autograd.node import INPUT, Node, in_order
from mpgraph.autograd.random import seeded_by
from mpgraph.compiler.run import array_of, compute, gradients
from mpgraph.runtime import bulk
from mpgraph.runtime.threads import on_team
from mpgraph.tensor import Tensor, grad_mode
from mpgraph.tensor.memory import own_arrays

# For each leaf behind a value, the torch tensor that it lies on. None marks one of our parameters.
Lenders = dict[Node, torch.Tensor | None]
Pending = dict[Tensor, np.ndarray]


class Loan(weakref.ref):
    """A leaf's `owner`, which also knows whose memory the leaf lies on."""

    __slots__ = ("lender", "version")
    lender: torch.Tensor
    version: int | None


def is_tracing() -> bool:
    return torch.jit.is_tracing() or get_proxy_mode() is not None


def saving_hooks() -> Any:
    """The `saved_tensors_hooks` in force, such as a checkpoint's, or None."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def on_memory_of(x: torch.Tensor) -> Tensor:
    if x.device.type != "cpu" or x.layout != torch.strided or x.dtype == torch.bfloat16:
        raise TypeError(
            f"Got a {x.dtype} tensor of layout {x.layout} on {x.device}, but mpgraph takes dense "
            "CPU tensors of a dtype that NumPy has; use .to_dense(), .cpu() or .float()."
        )
    return Tensor.borrow(x.numpy(force=True), x.requires_grad)


def borrow(x: torch.Tensor) -> Tensor:
    """A Tensor on the memory of `x`, whose gradient goes to `x`."""
    ours = on_memory_of(x)
    loan = ours.node.owner = Loan(ours)
    loan.lender, loan.version = x, None if x.is_inference() else x._version
    return ours


def lenders_of(nodes: Sequence[Node]) -> Lenders:
    """Raises if one was written to since it was borrowed."""
    lenders: Lenders = {}
    for node in in_order(nodes):
        if type(loan := node.owner) is Loan:
            lenders[node] = loan.lender
            if loan.version is not None and loan.version != loan.lender._version:
                raise RuntimeError(
                    f"A tensor of shape {node.shape} was modified by an inplace operation while "
                    "messages that use it were waiting to be computed. Pass a .clone() of it."
                )
        elif node.op is INPUT and node.tracked:
            lenders[node] = None
    return lenders


@functools.cache
def _openmp() -> Any:
    """What starts torch's own threads, if its OpenMP has GNU's interface."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def on_torchs_threads() -> Any:
    """After each operation torch's threads spin for a while, and would take turns with ours."""
    return on_team(_openmp(), torch.get_num_threads())


@contextmanager
def as_in_torch() -> Iterator[None]:
    """With torch's grad mode, threads and generator, which a checkpoint restores for dropout."""
    with grad_mode(torch.is_grad_enabled()), seeded_by(torch_seed), on_torchs_threads():
        yield


def torch_seed() -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def replaced(value: Any, kind: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with each `kind` in it converted. A container that holds none is left as it is."""
    if isinstance(value, kind):
        return convert(value)
    if not isinstance(value, tuple | list | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [replaced(item, kind, convert) for item in old]
    if all(a is b for a, b in zip(old, new)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new))
    return getattr(value, "_make", type(value))(new)  # A named tuple has `_make`.


def export(
    nodes: Sequence[Node], known: Lenders | None = None, gives_away: bool = False
) -> tuple[torch.Tensor, ...]:
    """A torch tensor for each node. `known` overrides some lenders.

    Each is a copy, which torch may write to, unless we give our own array away.
    """
    lenders = lenders_of(nodes) | (known or {})
    with on_torchs_threads():
        compute(nodes)
        own = _given_away if gives_away else bulk.copy
        results = tuple([torch.from_numpy(own(array_of(node))) for node in nodes])
    if not (torch.is_grad_enabled() and any(node.tracked for node in nodes)):
        return results
    return connect(_Computed, results, nodes, lenders)


def _given_away(array: np.ndarray) -> np.ndarray:
    if not array.flags.c_contiguous:
        return bulk.copy(array)
    array.setflags(write=True)
    return array


class Call(NamedTuple):
    """What an entry on torch's tape stands for. Its inputs are the lenders, then the anchor.

    Attributes:
        lent: The leaf on each lender.
        own: The leaves that are mpgraph's own parameters.
    """

    outputs: Sequence[Node]
    lent: list[Node]
    own: list[Node]


def connect(entry: Any, results: Any, nodes: Sequence[Node], lenders: Lenders, *more: Any) -> Any:
    """Put `results`, which stand for `nodes`, on torch's tape."""
    lent = {leaf: x for leaf, x in lenders.items() if x is not None}
    own = [leaf for leaf in lenders if leaf.tracked and type(leaf.owner) is not Loan]
    pending: Pending = {}
    inputs = [*lent.values(), _anchor(pending)] if own else lent.values()
    # `Function.apply` only adds checks for torch.func, which are half of the time.
    return super(torch.autograd.Function, entry).apply(
        (results, Call(nodes, list(lent), own), pending), *inputs, *more
    )


def _anchor(pending: Pending) -> torch.Tensor:
    """An empty input that stands for mpgraph's own parameters, whose gradients are `pending`.

    When torch adds to its `.grad`, as `backward` does and `autograd.grad` does not, so do we.
    """

    def accumulate(_: torch.Tensor) -> None:
        while pending:
            leaf, grad = pending.popitem()
            leaf.grad = grad if leaf.grad is None else leaf.grad + grad

    anchor = torch.empty(0, device="cpu", requires_grad=True)
    anchor.register_post_accumulate_grad_hook(accumulate)
    return anchor


class _Tape(np.ndarray):
    """What `backward` needs of one call, attached to an array that holds only its number.

    Torch saves a tensor on that array. So our graph lives as long as torch's saved tensors: it is
    freed by `backward` unless `retain_graph` is set, and a checkpoint drops and recomputes it.
    """

    call: Call

    @classmethod
    def of(cls, call: Call) -> Self:
        number = next(_tape_numbers)
        tape = _tapes[number] = np.array(number, np.int64).view(cls)
        tape.call = call
        return tape


_tapes: weakref.WeakValueDictionary[int, _Tape] = weakref.WeakValueDictionary()
_tape_numbers = itertools.count()


class _Computed(torch.autograd.Function):
    """The entry of results that have their values."""

    @staticmethod
    def forward(ctx: Any, given: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results, call, ctx.pending = given
        ctx.mark_non_differentiable(*(r for r, x in zip(results, call.outputs) if not x.tracked))
        ctx.set_materialize_grads(False)
        tape, hooks = _Tape.of(call), saving_hooks()
        if hooks and getattr(hooks[0], "__module__", "") != "torch.utils.checkpoint":
            ctx.tape = tape  # These hooks may move the saved tensors, and drop the originals.
        ctx.save_for_backward(torch.from_numpy(tape), *inputs)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        # This raises if an input, whose memory our graph shares, was written to.
        number, *inputs = ctx.saved_tensors
        tape = _tapes[int(number)]
        # After a checkpoint, the leaves lie on recomputed tensors that torch's tape does not have.
        return _backward(ctx, tape.call, grads, dict(zip(tape.call.lent, inputs)))


class Waiting(torch.autograd.Function):
    """The entry of one result that has no values yet. It may take the place of its last input.

    Torch follows it only when the result reached torch unseen, as in a custom `Function`.
    """

    @staticmethod
    def forward(ctx: Any, given: Any, *inputs: torch.Tensor) -> torch.Tensor:
        result, ctx.call, ctx.pending = given
        ctx.set_materialize_grads(False)
        if inputs[-1] is result:
            ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        lenders_of(ctx.call.outputs)  # For its check.
        return _backward(ctx, ctx.call, [grad], {})


def _backward(
    ctx: Any, call: Call, grads: Sequence[torch.Tensor | None], known: Lenders
) -> tuple[torch.Tensor | None, ...]:
    """A gradient for each argument of the entry. Those of our parameters go to `ctx.pending`."""
    if any(g is not None and not torch._C._has_storage(g) for g in grads):
        raise NotImplementedError(
            "mpgraph's kernels take one gradient at a time: drop vectorize= or is_grads_batched=."
        )
    pairs = [(out, borrow(g).node) for out, g in zip(call.outputs, grads) if g is not None]
    is_asked = [_is_asked_for(entry) for entry, _ in ctx.next_functions]
    lent = list(itertools.compress(call.lent, is_asked))
    own = call.own if call.own and is_asked[len(call.lent)] else []
    is_recorded = torch.is_grad_enabled()
    with on_torchs_threads():
        outputs, seeds = [out for out, _ in pairs], [seed for _, seed in pairs]
        found = gradients(outputs, seeds, [], {*lent, *own}.__contains__, is_recorded)
        ctx.pending.clear()
        for leaf in own:
            if leaf in found and (tensor := leaf.owner()) is not None:
                array = array_of(found[leaf]) if is_recorded else found[leaf]
                ctx.pending[tensor] = ctx.pending.get(tensor, 0) + array
        lent = [leaf for leaf in lent if leaf in found]
        values = [found[leaf] for leaf in lent]
        tensors = (
            export(values, known) if is_recorded else map(torch.from_numpy, own_arrays(values))
        )
        by_leaf = dict(zip(lent, tensors))
    answer = [None, *map(by_leaf.get, call.lent), *[torch.empty(0, device="cpu")] * bool(own)]
    return *answer, *[None] * (len(ctx.needs_input_grad) - len(answer))


def _is_asked_for(entry: Any) -> bool:
    """Whether this backward pass goes on to an entry. Forces need no weight's gradient."""
    try:
        return entry is not None and torch._C._will_engine_execute_node(entry)
    except RuntimeError:  # It is a leaf that `autograd.grad` was asked for.
        return True
