import numpy as np
import pytest

import mpgraph as mp

torch = pytest.importorskip("torch")
RNG = np.random.default_rng(0)
GRAPH = mp.Graph(RNG.integers(7, size=(30, 2)), 9, node_feat={"own": RNG.normal(size=(9, 4))})
X, W = RNG.integers(-4, 5, (9, 4)) / 2, RNG.integers(1, 9, (30, 1)) / 4
IDS = np.array([0, 0, 0, 2, 2, 3, 3, 3, 3])


def attention(x, w):
    def message(src, dst, edge):
        score = mp.leaky_relu((src["x"] * dst["x"]).sum(axis=1, keepdims=True)) * edge["w"]
        return {"h": src["x"], "score": score / 4}

    def attend(msg):
        weights = msg.reduce_softmax(msg["score"])
        return {"out": msg.reduce_sum(weights * msg["h"]) / msg.degree, "weights": weights}

    answer = GRAPH.recv(GRAPH.send(message, {"x": x}, edge_feat={"w": w}), attend, fill=2)
    return answer["out"], answer["weights"]


def statistics(x, w):
    def reducer(msg):
        centred = msg - msg.edge_expand(msg.reduce_mean(msg))
        spread = msg.reduce_var(msg) + msg.reduce_std(msg) + msg.reduce_logsumexp(msg)
        return spread, mp.sequence_pool(centred, "max") + x[msg.nodes.copy()]

    return GRAPH.recv(GRAPH.send(lambda s, d, e: s * e, x, edge_feat=w), reducer, "src")


CALLS = {
    "attention": attention,
    "statistics": statistics,
    "send_recv": lambda x, w: [
        GRAPH.send_recv(x, how, out_size=11) for how in ("mean", "max", "min")
    ],
    "send_ue_recv": lambda x, w: [
        GRAPH.send_ue_recv(x, w, "mul", "sum", 7),
        GRAPH.send_ue_recv(x, W, "div"),
    ],
    "send_uv": lambda x, w: [GRAPH.send_uv(x, x, "sub"), GRAPH.send_uv(X, x, "mul")],
    "recv": lambda x, w: [GRAPH.recv(w, "softmax"), GRAPH.recv({"w": w}, "prod", fill=1)],
    "mixed": lambda x, w: [GRAPH.recv(GRAPH.send(lambda s, d, e: e * s, x, edge_feat=W), "sum")],
    "segments": lambda x, w: [
        mp.math.segment_max(x, IDS),
        mp.math.segment_softmax(x, IDS[::-1].copy()),
    ],
    "padding": lambda x, w: [
        mp.math.segment_padding(x, IDS)[0],
        mp.math.segment_topk(x, x[:, 0], IDS, 0.5),
    ],
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_torch_tensors_give_what_our_own_do(name, dtype):
    ours = [mp.Tensor(x, requires_grad=True) for x in (X, W)]
    expected = list(CALLS[name](*ours))
    expected += mp.grad(sum((out * out).sum() for out in expected), ours)
    theirs = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in (X, W)]
    with mp.explain() as plan:
        got = list(CALLS[name](*theirs))
        got += torch.autograd.grad(sum((x * x).sum() for x in got), theirs, materialize_grads=True)
    assert bool(plan.in_torch) == (dtype == torch.bfloat16) or name == "statistics"
    for a, b in zip(got, expected, strict=True):
        assert a.dtype == dtype
        error = 1e-9 if dtype == torch.float64 else 0.04 * np.abs(b.numpy()).max()
        np.testing.assert_allclose(a.detach().double().numpy(), b.numpy(), atol=error)


@pytest.mark.parametrize("name", ["attention", "statistics", "send_recv", "mixed", "segments"])
def test_another_device_runs_in_torch(name):
    expected = CALLS[name](mp.Tensor(X), mp.Tensor(W))
    got = CALLS[name](*(torch.tensor(x).to("meta") for x in (X, W)))
    assert [(x.device.type, x.shape) for x in got] == [("meta", x.shape) for x in expected]


def test_a_torch_module_in_a_message_is_fused_whatever_the_features_are():
    mlp = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.SiLU()).double()
    x, (u, v) = torch.tensor(GRAPH.node_feat["own"]), torch.tensor(GRAPH.edges.T.astype(int))
    expected = torch.zeros(9, 5).double().index_add(0, v, mlp(x[u] * x[v]))
    for features in (None, {"own": x}):
        with mp.explain() as plan:
            out = GRAPH.recv(GRAPH.send(lambda s, d, e: mlp(s["own"] * d["own"]), features), "sum")
        assert not plan.materialized and not plan.in_torch
        grads = [
            torch.autograd.grad(y.sum(), mlp[0].weight, retain_graph=True) for y in (out, expected)
        ]
        torch.testing.assert_close((out, grads[0]), (expected, grads[1]))


def test_a_layer_of_ours_works_inside_a_message_on_torch_tensors():
    linear = mp.nn.Linear(4, 2)

    def step(x):
        linear.zero_grad()
        GRAPH.recv(GRAPH.send(lambda s, d, e: linear(s * d), x), "sum").sum().backward()
        return linear.weight.grad

    x = X.astype(np.float32)
    np.testing.assert_allclose(step(torch.tensor(x)), step(x), rtol=1e-6)


def test_messages_are_fixed_when_they_are_sent():
    x = torch.tensor(X)
    msgs = GRAPH.send(lambda s, d, e: s, x)
    x.zero_()
    np.testing.assert_allclose(GRAPH.recv(msgs, "sum").numpy(), GRAPH.send_recv(X).numpy())


def test_a_write_to_a_large_input_of_waiting_messages_raises():
    x = torch.ones(9, 40_000)
    msgs = GRAPH.send(lambda s, d, e: s, x)
    x.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        GRAPH.recv(msgs, "sum")


def test_the_gradient_of_an_edge_value_is_whole_or_refused():
    x = torch.tensor(X, requires_grad=True)
    early, late = (GRAPH.send(lambda s, d, e: s * d, x) for _ in range(2))
    early.retain_grad()
    GRAPH.recv(early, "sum").sum().backward()
    assert torch.equal(early.grad, torch.ones(30, 4).double())
    out = GRAPH.recv(late, "sum").sum()
    for observe in (
        late.retain_grad,
        lambda: torch.autograd.grad(out + late.sum(), late),
        lambda: (out + late.sum()).backward(inputs=[late]),
    ):
        with pytest.raises(RuntimeError, match="retain_grad"):
            observe()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_wrong_number_of_rows_is_named(dtype):
    x = torch.ones(5, 2, dtype=dtype)
    for call in (
        GRAPH.send_recv,
        lambda x: GRAPH.recv(x, "sum"),
        lambda x: mp.math.segment_sum(x, IDS),
    ):
        with pytest.raises(ValueError, match=r"shape \(5, 2\)"):
            call(x)


def test_torchs_words_on_our_tensors_work_or_name_ours():
    x = mp.Tensor(X)
    assert x.sum(dim=1, keepdim=True).shape == (9, 1)
    assert mp.concat([x, mp.softmax(x, dim=0)], dim=1).shape == (9, 8)
    for call, advice in [
        (lambda: x.view(-1), "reshape"),
        (lambda: x.size(0), r"shape\[axis\]"),
        (lambda: x.max(dim=1), "axis="),
    ]:
        with pytest.raises((TypeError, AttributeError), match=advice):
            call()
