import copy
import inspect
import io
import random
import weakref

import pytest

import mpgraph as mp

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")
from torch_geometric import nn  # noqa: E402

from benchmarks.pyg_catalogue import NEED_MORE, catalogue  # noqa: E402
from mpgraph.torch import edges, layers  # noqa: E402

N, E = 30, 150
EDGES = torch.randint(N - 2, (2, E), generator=torch.Generator().manual_seed(0))
LAYERS = sorted(catalogue(EDGES, N, 12))
PARTLY_IN_TORCH = {"DNAConv", "MeshCNNConv", "PDNConv"}
SLOW = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@pytest.fixture(autouse=True)
def every_size_in_float64(monkeypatch):
    monkeypatch.setattr(layers, "LEAST_EDGES", 0)
    monkeypatch.setattr(layers, "LEAST_NUMBERS", 0)
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    yield
    torch.set_default_dtype(torch.float32)


def tensors_in(value):
    return [x for x in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(x)]


def outcome(model, args, options):
    torch.manual_seed(1)
    random.seed(1)
    outs = tensors_in(model(*args, **options))
    inputs = [x for x in tensors_in((args, options, list(model.parameters()))) if x.requires_grad]
    loss = sum(out.sin().sum() for out in outs if out.requires_grad)
    return outs, torch.autograd.grad(loss, inputs, materialize_grads=True)


def check(model, *args, **options):
    """The fused model gives PyG's values and gradients. Returns what `explain` saw."""
    fused = mp.torch.fuse(copy.deepcopy(model))
    with mp.explain() as plan:
        got = outcome(fused, args, options)
    torch.testing.assert_close(got, outcome(model, args, options), equal_nan=True)
    return plan


def check_fused(model, *args, **options):
    plan = check(model, *args, **options)
    assert any(kernel.on_edges for kernel in plan.kernels) and not plan.in_torch
    return plan


def rows(*shape):
    return torch.randn(shape, requires_grad=True)


def test_the_catalogue_has_every_layer():
    classes = [
        x for x in vars(nn.conv).values() if inspect.isclass(x) and x is not nn.MessagePassing
    ]
    assert {x.__name__ for x in classes if issubclass(x, nn.MessagePassing)} == {
        *LAYERS,
        *NEED_MORE,
    }


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("backend", ["auto", pytest.param("numba", marks=SLOW)])
def test_every_layer_gives_pygs_values_and_gradients(name, backend):
    make, arguments = catalogue(EDGES, N, 12)[name]
    with mp.backend(backend):
        (check if name in PARTLY_IN_TORCH else check_fused)(make(), *arguments())


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(
    "aggr", ["sum", "mean", "max", "min", "softmax", "powermean", ["max", "std", "mean"]], ids=str
)
def test_flows_and_aggregations_on_a_pair_of_features_with_ties(flow, aggr):
    ends = torch.stack([EDGES[0], EDGES[1] % 11])
    sizes = (N, 13) if flow == "source_to_target" else (N, N)  # PyG needs equal ones there.
    pair = [(torch.randint(-2, 3, (n, 4)) * 1.0).requires_grad_() for n in sizes]
    check_fused(nn.SimpleConv(aggr, flow=flow), tuple(pair), ends)


def test_size_edge_features_and_an_edge_index_class():
    check_fused(nn.SAGEConv(4, 3), (rows(N, 4), None), EDGES, size=(N, N + 5))
    check_fused(nn.TransformerConv(4, 3, 2, edge_dim=5), rows(N, 4), EDGES, rows(E, 5))
    check_fused(nn.GCNConv(4, 3), rows(N, 4), EDGES, torch.rand(E, requires_grad=True))
    check(nn.GATConv(4, 3, 2, edge_dim=5), rows(N, 4), EDGES, edge_attr=rows(E, 5))
    check_fused(
        nn.GINConv(torch.nn.Identity()), rows(N, 4), pyg.EdgeIndex(EDGES, sparse_size=(N, N))
    )


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.ResGatedGraphConv, nn.SAGEConv])
def test_node_dim(layer):
    check_fused(layer(4, 3), rows(2, N, 4), EDGES)
    check_fused(layer(4, 3), rows(E, N, 4), EDGES)


@pytest.mark.parametrize("layer", [nn.GATConv, nn.GATv2Conv, nn.TransformerConv])
def test_returned_attention_weights_have_their_own_gradient(layer):
    plain, x, found = layer(4, 3, 2), rows(N, 4), []
    for model in (plain, mp.torch.fuse(copy.deepcopy(plain))):
        out, (_, alpha) = model(x, EDGES, return_attention_weights=True)
        assert type(alpha) is torch.Tensor
        found.append((alpha, torch.autograd.grad(out.sin().sum(), (alpha, x))))
    torch.testing.assert_close(*found)


def test_attention_builds_no_edge_array_and_masks_as_pyg_does():
    class Masked(nn.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_i, x_j, index, size_i):
            score = (x_i * x_j).sum(1, keepdim=True).masked_fill(x_j[:, :1] < 0, -torch.inf)
            self.weights = pyg.utils.softmax(score, index, num_nodes=size_i)
            return self.weights * x_j

    assert not check_fused(nn.GATConv(4, 3, 2), rows(N, 4), EDGES).materialized
    x, plain, fused = rows(N, 4), Masked(), mp.torch.fuse(Masked())
    both = [(layer(x, EDGES), layer.weights * 1) for layer in (plain, fused)]
    assert both[0][0].isnan().any()
    torch.testing.assert_close(*both, equal_nan=True)


@pytest.mark.parametrize("name", ["RGATConv", "FastRGCNConv"])
def test_a_matrix_for_each_type_is_not_copied_to_each_edge(name):
    make, arguments = catalogue(EDGES, N, 12)[name]
    assert any(kernel.name == "by_type" for kernel in check_fused(make(), *arguments()).kernels)


def test_typed_graphs():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.SAGEConv(4, 3)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index).relu()

    x = {"a": rows(N, 4), "b": rows(N + 3, 4)}
    ends = {("a", "to", "b"): EDGES, ("b", "to", "a"): EDGES.flip(0)}
    check_fused(
        nn.HeteroConv({key: nn.GATConv(4, 3, add_self_loops=False) for key in ends}), x, ends
    )
    check_fused(nn.to_hetero(Net(), (list(x), list(ends))), x, ends)
    with mp.explain() as plan:
        nn.to_hetero(mp.torch.fuse(Net()), (list(x), list(ends)))(x, ends)
    assert plan.kernels


def hooked():
    layer = nn.SAGEConv(4, 3)
    layer.register_message_forward_hook(lambda _, inputs, out: out * 2)
    return layer


@pytest.mark.filterwarnings("ignore:Sparse")
def test_what_cannot_be_fused_runs_in_torch_and_says_why():
    x, by_target = rows(N, 4), pyg.utils.sort_edge_index(EDGES, sort_by_row=False)
    adjacency = pyg.utils.to_torch_csr_tensor(EDGES, size=(N, N))
    for layer, args, reason in [
        (hooked(), (x, EDGES), "hooks"),
        (nn.SAGEConv(4, 3), (x, adjacency), "sparse"),
        (nn.SAGEConv(4, 3, aggr="lstm"), (x, by_target), "because"),
        (nn.SAGEConv(4, 3, aggr="mul"), (x, EDGES), "because"),
        (nn.SAGEConv(4, 3).bfloat16(), (x.bfloat16(), EDGES), "bfloat16"),
        (nn.SAGEConv(4, 3), (x, EDGES[:, :0]), "no edges"),
    ]:
        plan = check(layer, *args)
        assert plan.in_torch and reason in str(plan)
    fused = mp.torch.fuse(nn.SAGEConv(4, 3))
    assert fused.to("meta")(x.to("meta"), EDGES.to("meta")).is_meta
    with pytest.raises(IndexError, match="valid indices"):
        mp.torch.fuse(nn.SAGEConv(4, 3))(x, EDGES + 5)


def test_transforms_tracers_and_the_explainer_see_plain_pyg():
    plain, x = nn.GraphConv(4, 3), rows(N, 4)
    fused, found = mp.torch.fuse(copy.deepcopy(plain)), []
    for layer in (plain, fused):
        mask = torch.linspace(-1, 1, E)
        pyg.explain.algorithm.utils.set_masks(layer, mask, EDGES)
        masked = layer(x, EDGES)
        pyg.explain.algorithm.utils.clear_masks(layer)
        slope = torch.func.jvp(lambda x, layer=layer: layer(x, EDGES), (x,), (x,))
        traced = torch.jit.trace(layer, (x * 0, EDGES))(x, EDGES)
        found.append((masked, slope, traced, torch.jit.script(layer)(x, EDGES)))
    torch.testing.assert_close(*found)
    with mp.explain() as plan:
        fused(x, EDGES)
    assert plan.kernels


def test_edges_are_sorted_once_and_a_change_is_noticed(monkeypatch):
    class Counted(edges.Topology):
        def __init__(self, *args):
            built.append(self)
            super().__init__(*args)

    built = []
    monkeypatch.setattr(edges, "Topology", Counted)
    plain, x, ends = nn.GAT(4, 4, 3), rows(N, 4), EDGES.clone()
    fused = mp.torch.fuse(copy.deepcopy(plain))
    for _ in range(2):
        fused(x, ends)
    assert len(built) == 1
    before = fused(x, ends)
    ends.numpy()[0, :9] = 3  # Torch's own version counter misses this.
    torch.testing.assert_close(fused(x, ends), plain(x, ends))
    assert len(built) == 2
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), x) for y in (before, plain(x, EDGES)))
    )


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded, mp.torch.fuse])
def test_it_is_an_ordinary_model(duplicate):
    plain, x = nn.GAT(4, 4, 2, dropout=0.5).eval(), rows(N, 4)
    fused = mp.torch.fuse(copy.deepcopy(plain))
    fused(x, EDGES)
    fused = duplicate(fused)
    assert repr(fused) == repr(plain) and isinstance(fused.convs[0], nn.GATConv)
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())
    with mp.explain() as plan, torch.inference_mode():
        torch.testing.assert_close(fused(x, EDGES), plain(x, EDGES))
    assert len([kernel for kernel in plan.kernels if kernel.on_edges]) == 2  # `plain` has none.
    assert type(type(fused.convs[0])(4, 3)) is nn.GATConv


class Network(nn.MessagePassing):
    """`step` is also the name of one of our own arguments."""

    def __init__(self, *parts):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Linear(4, 4), *parts)

    def forward(self, x, edge_index, edge_attr=0):
        self.given = edge_attr
        return self.propagate(edge_index=edge_index, x=x, edge_attr=edge_attr, step=2)

    def message(self, x_j, edge_attr, step):
        return self.network(x_j if type(edge_attr) is int else x_j + edge_attr) * step


def test_batch_norm_after_a_product_that_moves_to_the_nodes():
    check_fused(Network(torch.nn.BatchNorm1d(4)), rows(N, 4), EDGES)


def test_a_layer_may_keep_its_inputs_and_checkpoint_its_rounds():
    class Checkpointed(Network):
        def forward(self, *args):
            return torch.utils.checkpoint.checkpoint(super().forward, *args, use_reentrant=False)

    args = rows(N, 4), EDGES, rows(E, 4)
    check_fused(Checkpointed(torch.nn.Tanh()), *args)
    (layer := mp.torch.fuse(Network()))(*args)
    assert layer.given is args[2]


def test_hooks_on_a_part_get_its_gradients():
    plain, x, seen = Network(torch.nn.Tanh()), rows(N, 4), []
    for layer in (mp.torch.fuse(copy.deepcopy(plain)), plain):
        layer.network[0].register_full_backward_hook(lambda _, into, out: seen.append((into, out)))
        layer(x, EDGES).sum().backward()
    torch.testing.assert_close(*seen)


def test_a_parametrization_can_be_removed_after_fusing():
    layer, x = nn.GCNConv(4, 4), rows(N, 4)
    torch.nn.utils.parametrize.register_parametrization(layer, "bias", torch.nn.Sigmoid())
    expected = layer(x, EDGES)
    torch.nn.utils.parametrize.remove_parametrizations(mp.torch.fuse(layer), "bias")
    with mp.explain() as plan:
        torch.testing.assert_close(layer(x, EDGES), expected)
    assert plan.kernels


def test_second_derivatives():
    for layer in (nn.GATv2Conv(2, 2), nn.CGConv(2, aggr="max")):
        fused = mp.torch.fuse(layer)
        assert torch.autograd.gradgradcheck(
            lambda x, f=fused: f(x, EDGES % 5), rows(5, 2), fast_mode=True
        )


def test_writing_to_the_input_after_the_call_is_allowed_as_in_pyg():
    class Residual(nn.EdgeConv):
        def forward(self, x, edge_index):
            h = x * 1
            h += super().forward(h, edge_index)
            return h

    check_fused(
        Residual(torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh())), rows(N, 4), EDGES
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_follows_torchs_seed_and_a_checkpoint_keeps_nothing(reentrant, monkeypatch):
    layer, x, kept = mp.torch.fuse(nn.GATConv(4, 3, dropout=0.5)), rows(N, 4), []
    reduce = layers.reduce_as_torch

    def watched(*args):
        rows = reduce(*args)
        kept.append(weakref.ref(rows.numpy()))
        return rows

    def step(seed, call):
        torch.manual_seed(seed)
        out, x.grad = call(x, EDGES), None
        is_kept = kept[-1]() is not None
        out.sin().sum().backward()
        assert kept[-1]() is None
        return is_kept, (out, x.grad)

    def checkpointed(*args):
        return torch.utils.checkpoint.checkpoint(layer, *args, use_reentrant=reentrant)

    monkeypatch.setattr(layers, "reduce_as_torch", watched)
    plain, again, other = step(0, layer), step(0, checkpointed), step(1, layer)
    assert plain[0] and not again[0]
    torch.testing.assert_close(plain[1], again[1])
    assert not torch.equal(plain[1][0], other[1][0])


def test_a_small_round_stays_in_torch(monkeypatch):
    monkeypatch.setattr(layers, "LEAST_NUMBERS", 4 * E + 1)
    layer = mp.torch.fuse(nn.SimpleConv())
    entries = [type(layer(rows(N, width), EDGES).grad_fn).__name__ for width in (4, 5)]
    assert entries == ["ScatterAddBackward0", "_ComputedBackward"]
    monkeypatch.setattr(layers, "LEAST_EDGES", E + 1)
    assert type(layer(rows(N, 5), EDGES).grad_fn).__name__ == "ScatterAddBackward0"
    (keeper := mp.torch.fuse(Network()))(rows(N, 4), EDGES, given := rows(E, 4))
    assert keeper.given is given


@SLOW
def test_torch_compile_around_it():
    plain, args = nn.GAT(4, 4, 2), (rows(N, 4), EDGES)
    compiled = torch.compile(mp.torch.fuse(copy.deepcopy(plain)), backend="aot_eager")
    torch.testing.assert_close(outcome(compiled, args, {}), outcome(plain, args, {}))
    with mp.explain() as plan:
        compiled(*args)
    assert plan.kernels


@SLOW
def test_loader_workers_run_it_after_the_parent_has():
    ends, x = torch.randint(3000, (2, 60_000)), torch.randn(3000, 16)
    layer = mp.torch.fuse(nn.SimpleConv())
    expected = layer(x, ends)
    loader = torch.utils.data.DataLoader(
        range(4),
        num_workers=2,
        collate_fn=lambda _: layer(x, ends),
        multiprocessing_context="fork",
        timeout=60,
    )
    for out in loader:
        assert torch.equal(out, expected)


def test_only_a_torch_module_can_be_fused():
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        mp.torch.fuse(mp.nn.GCNConv(2, 2))
