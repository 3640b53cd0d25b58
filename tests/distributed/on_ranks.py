"""What test_ranks.py runs under mpiexec. Each rank compares its rows with the whole graph's."""

import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph import nn
from mpgraph.distributed import DistGraph, dump_parts, sum_gradients, sum_over_ranks
from mpgraph.distributed.world import world

FOLDER = Path(sys.argv[1])
N, E, F = 40, 200, 6
early = nn.Linear(F, F)  # Unseeded, and made before the ranks have met.
job = world()
late = nn.Linear(F, F)
rng = np.random.default_rng(0)


def whole_graph():
    """Directed, with loops and repeated edges. The first 3 nodes receive nothing."""
    edges = np.column_stack([rng.integers(N, size=E), rng.integers(3, N, size=E)])
    nodes = {"x": rng.normal(size=(N, F)), "y": rng.normal(size=(N, 1))}
    return mp.Graph(edges, N, nodes, {"w": rng.random((E, 1)), "id": np.arange(E)})


def written(name, graph, parts, count=job.size):
    if job.rank == 0:
        dump_parts(graph, parts, FOLDER / name, count)
    job.meet("has written")
    return FOLDER / name


def same_on_all(array):
    return len(set(job.gather(np.asarray(array).tobytes(), "compares"))) == 1


class Layer(nn.Module):
    """`function(graph, x, *modules)` as a module."""

    def __init__(self, function, *modules):
        self.function, self.modules = function, modules

    def forward(self, g, x):
        return self.function(g, x, *self.modules)


def edge_mlp(g, x, mlp):
    def message(src, dst, edge):
        return mlp(mp.concat([src, dst - src, edge["w"]], axis=1))

    return g.recv(g.send(message, x), lambda msg: msg.reduce_mean(msg))


def branches(g, x, *linears):
    """Exchanges that do not depend on each other, behind work that depends on a rank's sizes."""
    total = 0
    for i, linear in enumerate(linears):
        h = g.send_recv(mp.tanh(linear(x)), "sum")
        for _ in range((i + job.rank) % 3 * 2):
            h = h[np.arange(len(h))]
        total = total + h
    return total


def recomputed(g, x, first, second):
    return mp.checkpoint(lambda h: second(g, mp.tanh(first(g, h))), x * 2)


def normalised(g, x, conv, on_nodes, on_edges):
    h = on_nodes(conv(g, x))
    return g.recv(g.send(lambda src, dst, edge: on_edges(src * dst), h), "sum")


def layers():
    mp.seed(0)
    quiet = {"feat_drop": 0, "attn_drop": 0}
    return {
        "gcn": nn.GCNConv(F, 3, "tanh"),
        "gat": nn.GATConv(F, 3, num_heads=2, **quiet),
        "max": Layer(lambda g, x, lin: g.send_recv(lin(x), "max"), nn.Linear(F, F)),
        "edge mlp": Layer(edge_mlp, nn.MLP([2 * F + 1, 8, 3], activation="tanh")),
        "branches": Layer(branches, *(nn.Linear(F, 3) for _ in range(4))),
        "checkpoint": Layer(recomputed, nn.GCNConv(F, F), nn.GATConv(F, 2, **quiet)),
        "weighted": Layer(lambda g, x, c: c(g, x, edge_weight=g.edge_feat["w"]), nn.GCNConv(F, 8)),
        "inside": Layer(
            lambda g, x, lin: g.recv(g.send(lambda s, d, e: mp.tanh(lin(s)), x), "sum"),
            nn.Linear(F, 2),
        ),
        "shorthands": Layer(
            lambda g, x: (
                g.send_ue_recv(x, g.send_uv(x, x, "mul"), "mul")
                * nn.functional.degree_norm(g, "outdegree", np.float64)
            )
        ),
        "transformer": nn.TransformerConv(F, 3, num_heads=2, **quiet),
        "gatv2": nn.GATv2Conv(F, 3, **quiet),
        "sage": nn.GraphSageConv(F, 3, "mean"),
        "gin": nn.GINConv(F, 3),
        "fa": nn.FAConv(F, drop=0),
        "appnp": nn.APPNP(k_hop=2, self_loop=True),
        "ssgc": nn.SSGCConv(F, 3, k_hop=2),
        "model": mp.models.GCN(F, 3, dropout=0),
        "batch norm": Layer(normalised, nn.GCNConv(F, 3), nn.BatchNorm(3), nn.BatchNorm(3)),
    }


def results(layer, g):
    """Rows for the nodes: the output and two derivatives by x. Parameters get their `.grad`."""
    x = mp.Tensor(g.node_feat["x"], requires_grad=True)
    layer.astype(np.float64).zero_grad()
    out = layer(g, x)
    loss = (mp.sin(out) * g.node_feat["y"]).sum()
    [force] = mp.grad(loss, x, create_graph=True)
    for _ in range(2):  # The second time, the arrays have been freed and are computed again.
        (force * force).sum().backward()
        loss.backward()
    return out.numpy(), force.numpy(), x.grad


def check_layers(whole, g, names):
    for name in names:
        ours, theirs = layers()[name], layers()[name]
        job.has_part = False  # The reference is a graph of this process alone.
        with mp.backend("numpy"):
            expected = results(theirs, whole)
        job.has_part = True
        for got, rows in zip(results(ours, g), expected):
            assert_allclose(got, rows[g.owned], 1e-7, 1e-8, err_msg=name)
        sum_gradients(ours.parameters())
        for got, p in zip(ours.parameters(), theirs.parameters()):
            assert_allclose(got.grad, p.grad, 1e-7, 1e-8, err_msg=name)
            assert same_on_all(got.grad)
        for got, buffer in zip(ours.buffers(), theirs.buffers()):
            assert_allclose(got.numpy(), buffer.numpy(), err_msg=name)


def check_traffic(whole, parts, g):
    src, dst = whole.edges.T
    leaving = (parts[src] == job.rank) & (parts[dst] != job.rank)
    rows = len(set(zip(src[leaving], parts[dst[leaving]])))
    for name, width in {"gcn": 3, "gat": 6, "edge mlp": F, "inside": 2}.items():
        layer, before = layers()[name].astype(np.float64), job.bytes_sent
        layer(g, g.node_feat["x"])
        assert job.bytes_sent - before == rows * width * 8, name


def check_inputs(whole, g):
    x, layer = whole.node_feat["x"], nn.GCNConv(F, 2)
    assert_array_equal(g.node_feat["x"], x[g.owned])
    assert_array_equal(g.indegree(), whole.indegree(g.owned))
    assert_allclose(sum_over_ranks(g.node_feat["x"].sum(0)).numpy(), x.sum(0))
    assert_array_equal(g.send_recv(g.owned, "max"), whole.send_recv(whole.nodes, "max")[g.owned])
    sparse = scipy.sparse.csr_array(x[g.owned])
    assert_allclose(layer(g, sparse).numpy(), layer(whole, x).numpy()[g.owned], atol=1e-6)
    fewer, fewer_of_whole = (h.edge_subgraph(h.edge_feat["id"] % 2 == 0) for h in (g, whole))
    assert_allclose(fewer.send_recv(x[g.owned]), fewer_of_whole.send_recv(x)[g.owned])
    cached = nn.SGCConv(F, 2)
    for _ in range(2):  # Only one rank's rows change.
        x = x + (whole.nodes == N - 1)[:, None]
        assert_allclose(cached(g, x[g.owned]).numpy(), cached(whole, x).numpy()[g.owned], atol=1e-9)
        cached(g, x[g.owned])


def check_narrowing(whole, g):
    linear, inside = nn.Linear(F, 2).astype(np.float64), []

    def slope_at_messages(graph):
        x = mp.Tensor(graph.node_feat["x"], requires_grad=True)
        sent = graph.send(lambda src, dst, edge: src, x)
        x.assign(x.data + 1)
        return mp.grad((graph.recv(linear(sent), "sum") ** 2).sum(), sent)[0].numpy()

    assert_allclose(slope_at_messages(g), slope_at_messages(whole)[g.edge_feat["id"]], 1e-6)
    x = mp.Tensor(g.node_feat["x"], requires_grad=True)
    out = g.recv(g.send(lambda src, dst, edge: inside.append(src) or linear(src), x), "sum")
    with pytest.raises(NotImplementedError, match="no gradient of their own"):
        mp.grad(out.sum(), inside)


def check_equal_start(g):
    layer = nn.GCNConv(F, 2)
    [weight, *_] = layer.parameters()
    weight.assign(weight.data + job.rank)
    layer(g, g.node_feat["x"])
    assert same_on_all(weight.data)


def check_refusals(g):
    x = g.node_feat["x"]
    for attempt in (
        lambda: nn.GraphPool("sum")(g, x),
        lambda: nn.GraphNorm()(g, x),
        lambda: nn.Set2Set(F, 1)(g, x),
        lambda: nn.SAGPool(F)(g, x),
        lambda: nn.functional.edge_softmax(g, g.edge_feat["w"], norm_by="src"),
        lambda: g.edges,
        lambda: g.to_undirected(),
        lambda: g.reverse_edge_ids(),
        lambda: g.predecessor(),
        lambda: g.to_scipy(),
        lambda: g.dump(FOLDER / f"no-{job.rank}"),
        lambda: mp.Graph.batch([g, g]),
        lambda: mp.sampling.random_walk(g, np.arange(g.num_nodes), 2),
        lambda: g.nodes,
        lambda: g.node_batch_iter(4),
    ):
        with pytest.raises(NotImplementedError, match="needs the whole graph"):
            attempt()


def check_loading(whole, parts):
    with pytest.raises(ValueError, match=f"mpiexec -n {job.size + 1}"):
        DistGraph.load(written("more", whole, parts, job.size + 1))
    one, other = (written(name, whole_graph(), parts) for name in ("one", "other"))
    if job.size > 1:
        with pytest.raises(ValueError, match="different graphs"):
            DistGraph.load(other if job.rank else one)
    if job.rank == 0:
        (one / f"part-{job.size - 1}" / "src.npy").unlink()
    job.meet("has deleted")
    with pytest.raises(ValueError, match=r"src\.npy is missing"):
        DistGraph.load(one)


def check_format_1():
    g = DistGraph.load(Path(__file__).parents[1] / "data" / "formats" / "parts-1")
    assert g.owned.tolist() == [[0, 2], [1]][job.rank]
    assert g.node_feat["name"].tolist() == [["a", "c"], ["b"]][job.rank]
    assert g.node_feat["a/b"].toarray().tolist() == np.eye(3)[g.owned].tolist()
    assert g.graph_feat["label"].tolist() == [7]
    out = g.send_ue_recv(g.node_feat["x"], g.edge_feat["w"], "mul")
    assert out.tolist() == [[0, 40], [204]][job.rank]


def check_data_parallel():
    assert same_on_all(late.weight.data)
    unused, x = nn.Linear(F, F), np.full((1, F), job.rank + 1, np.float32)
    early(x).sum().backward()
    if job.rank == 0:
        late(x).sum().backward()
    sum_gradients([*early.parameters(), *late.parameters(), *unused.parameters()])
    assert same_on_all(early.weight.data)
    assert (early.weight.grad == sum(range(1, job.size + 1))).all()
    assert (late.weight.grad == 1).all() and unused.weight.grad is None
    mp.seed(0)
    mask = mp.dropout(np.ones(100)).numpy()
    assert len(set(job.gather(mask.tobytes(), "compares"))) == job.size
    assert same_on_all(nn.Linear(F, F).weight.data)
    cores = mp.runtime.threads.usable_cpus()
    assert mp.get_num_threads() == max(1, cores // job.size)


check_data_parallel()
whole = whole_graph()
even = rng.integers(job.size, size=N)
# With 4 ranks: a part without nodes, one without edges, and one with a single node.
uneven = np.where(whole.nodes < 3, 1, np.where(whole.nodes == 3, 2, 3)) * job.size // 4
for parts in (even, uneven)[: job.size]:
    g = DistGraph.load(written("parts", whole, parts))
    for backend in ("auto", "numpy"):
        with mp.backend(backend):
            check_layers(whole, g, layers())
    check_traffic(whole, parts, g)
    check_inputs(whole, g)
    check_narrowing(whole, g)
    check_equal_start(g)
    check_refusals(g)
if job.size == 2:
    with mp.backend("numba"):
        check_layers(whole, g, ["gcn", "max"])
    check_format_1()
check_loading(whole, even)
print(f"rank {job.rank} passed")
