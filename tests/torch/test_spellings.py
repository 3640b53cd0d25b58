"""Each message must give torch's values and gradients, and be fused unless it says otherwise."""

import pytest

import mpgraph as mp

torch = pytest.importorskip("torch")
F = torch.nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
ENDS = torch.randint(7, (2, 30), generator=torch.Generator().manual_seed(0))
GRAPH = mp.Graph.from_edge_index(ENDS, num_nodes=8)
NORM = torch.nn.BatchNorm1d(6).double()


def added_in_place(a, b, w):
    total = a * 2
    total += b
    return F.relu(total.mul_(3), inplace=True)


FUSED = {
    "arithmetic": lambda a, b, w: (2 - a) * b / (3 + b * b) + 1 / (a**2 + 1) - 2**b + a % 0.7,
    "alpha": lambda a, b, w: torch.add(a, b, alpha=2).sub(a, alpha=0.5).neg().abs(),
    "ties": lambda a, b, w: (
        torch.maximum(a, b) + a.min(b) * 2 + a.amax(1, True) - b.amin(-1)[:, None]
    ),
    "kinks": lambda a, b, w: (
        a.clamp(-1, 1) + b.clamp_min(0) + F.relu6(a) + F.hardtanh(b) + a.relu()
    ),
    "masks": lambda a, b, w: torch.where((a > b) | ~(a != 0), a, b).masked_fill(a <= -1, 3.0),
    "mask as factor": lambda a, b, w: (a >= b).double() * b + a.where(a < 0, b),
    "powers": lambda a, b, w: (a.square() + 1).rsqrt() + b.exp().log1p().sqrt().reciprocal(),
    "angles": lambda a, b, w: torch.atan2(a, b + 0.3) + (a.tanh() / 2).acos() + b.sin() * a.cos(),
    "activations": lambda a, b, w: F.gelu(a) + F.silu(b) + F.elu(a, 0.5) + F.selu(b) + F.mish(a),
    "softplus": lambda a, b, w: F.softplus(a, 2) + F.logsigmoid(b) + F.gelu(a, approximate="tanh"),
    "slopes": lambda a, b, w: F.leaky_relu(a, 0.3) + F.prelu(b, w[0]) + torch.sigmoid(a),
    "linear": lambda a, b, w: F.linear(torch.cat([a, b - a], -1), torch.cat([w, w], 1), w[0]),
    "products": lambda a, b, w: a @ w + torch.einsum("ef,gf->eg", b, w),
    "own matrices": lambda a, b, w: torch.bmm(a.view(-1, 2, 3), b.reshape(-1, 3, 2)).flatten(1),
    "layer norm": lambda a, b, w: F.layer_norm(a + b, (6,), w[0], w[1]),
    "batch norm": lambda a, b, w: NORM(a * b),
    "softmax": lambda a, b, w: a.softmax(-1) + F.log_softmax(b, dim=1),
    "norms": lambda a, b, w: (
        (a - b).norm(dim=1, keepdim=True) + F.normalize(a + 0.1) + torch.linalg.norm(b, 1, -1, True)
    ),
    "cosine": lambda a, b, w: F.cosine_similarity(a + 0.1, b + 0.1).unsqueeze(1),
    "statistics": lambda a, b, w: (
        a.var(1, keepdim=True) + (a + w[0]).std(1, False, True) + b.mean(axis=1, keepdims=True)
    ),
    "masked max": lambda a, b, w: (a + w[0]).masked_fill(w[1] < 0, -torch.inf).amax(1, True),
    "cumsum": lambda a, b, w: a.cumsum(1),
    "cross": lambda a, b, w: torch.cross(a[:, :3], b[..., 3:], dim=1),
    "parts": lambda a, b, w: torch.stack([a.chunk(2, 1)[1], *b.split(3, dim=-1)], 1).sum(1),
    "unbind": lambda a, b, w: sum(a.view(len(a), 2, 3).unbind(1)).repeat(1, 2),
    "axes": lambda a, b, w: a.unflatten(1, (2, 3)).permute(0, 2, 1).transpose(1, 2).reshape_as(b),
    "expand": lambda a, b, w: a[:, :1].expand_as(b) * b[:, None].expand(-1, 2, -1).sum(1),
    "repeat": lambda a, b, w: a.repeat_interleave(2, dim=1).contiguous().clone().to(a.dtype),
    "detach": lambda a, b, w: a.detach() * b + torch.ones_like(a) + a.new_ones(6),
    "in place": added_in_place,
    "ours": lambda a, b, w: mp.concat([mp.leaky_relu(a), mp.maximum(b, 0.3)], axis=1),
}


def writes_through_a_view(a, b, w):
    total = a + b
    total[:, :2].mul_(0)
    return total


def writes_under_a_view(a, b, w):
    total = a + b
    first = total[:, :3]
    total.relu_()
    return first * 2


def assigns(a, b, w):
    total = a * b
    total[:, 0] = 1
    return total


def changes_an_operand_later(a, b, w):
    shift = w[0] * 1
    out = a + shift
    shift.zero_()
    return out + shift


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, scale: x if scale == 1 else x * scale)
    backward = staticmethod(lambda ctx, g: (-g, None))


def without_gradient(a, b, w):
    with torch.no_grad():
        scale = (a @ w).sigmoid()
    return scale * (b @ w)


OTHERS = {
    "unknown": lambda a, b, w: torch.erf(a * b).sort(1).values + a,
    "across edges": lambda a, b, w: a.flip(0) + b.softmax(0) + a[ENDS[0]],
    "max with indices": lambda a, b, w: (a + w[0]).max(1, keepdim=True).values * b,
    "other dtypes": lambda a, b, w: (a.float() * w[0, 0]).double() + (a > 0) * 0.1 + b.half(),
    "a copy of a view": lambda a, b, w: a[:, :3].contiguous().sigmoid_().sum(1, True) + a,
    "bounds with gradients": lambda a, b, w: a.clamp(b - 1, b),
    "a checkpoint": lambda a, b, w: checkpoint(torch.erf, a @ w, use_reentrant=False) * b,
    "a view": writes_through_a_view,
    "a base": writes_under_a_view,
    "assignment": assigns,
    "changed later": changes_an_operand_later,
    "custom function": lambda a, b, w: Reversed.apply(a * b, 2) * a + Reversed.apply(a @ w, 1),
    "custom after in place": lambda a, b, w: Reversed.apply((a * b).tanh_(), 2),
    "no_grad": without_gradient,
    "branch": lambda a, b, w: a * 2 if (a > 100).any() or b.sum().item() > 1e9 else b,
}


def outcome(message, fused):
    torch.manual_seed(0)
    x = (torch.randint(-3, 4, (8, 6)) / 2).double().requires_grad_()  # With ties and kinks.
    w = torch.randn(6, 6, dtype=torch.float64, requires_grad=True)
    if fused:
        out = GRAPH.recv(GRAPH.send(lambda s, d, e: message(s, d, w), x), "sum")
    else:
        msgs = message(x[ENDS[0]], x[ENDS[1]], w)
        out = msgs.new_zeros(8, *msgs.shape[1:]).index_add(0, ENDS[1], msgs)
    assert type(out) is torch.Tensor
    return out, torch.autograd.grad(out.sin().sum(), (x, w), materialize_grads=True)


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize(
    "backend", ["auto", "numpy", pytest.param("numba", marks=pytest.mark.slow)]
)
def test_known_operations_are_fused(name, backend):
    with mp.backend(backend), mp.explain() as plan:
        got = outcome(FUSED[name], fused=True)
    assert not plan.in_torch
    torch.testing.assert_close(got, outcome(FUSED[name], fused=False))


@pytest.mark.parametrize("name", OTHERS)
def test_anything_else_is_still_right(name):
    torch.testing.assert_close(outcome(OTHERS[name], True), outcome(OTHERS[name], False))


def test_explain_names_what_ran_in_torch():
    with mp.explain() as plan:
        outcome(lambda a, b, w: torch.erf(a), fused=True)
    assert "Ran in torch: erf, because mpgraph has no such operation" in str(plan)


def test_a_wrong_call_raises_torchs_own_error():
    with pytest.raises(RuntimeError, match="must match the size"):
        outcome(lambda a, b, w: a + w[0, :4], fused=True)


def test_batch_norm_keeps_torchs_running_statistics():
    ours, theirs = (torch.nn.BatchNorm1d(6).double() for _ in range(2))
    for _ in ("training", "evaluating"):
        got = outcome(lambda a, b, w: ours(a * b), fused=True)
        torch.testing.assert_close(got, outcome(lambda a, b, w: theirs(a * b), fused=False))
        ours.eval(), theirs.eval()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
