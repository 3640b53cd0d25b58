"""PyG's counterparts of the built-in layers, given the same weights, and its batched training."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric import nn
from torch_geometric.data import Batch, Data

from benchmarks import gine
from benchmarks.case import Case, Forms, each
from benchmarks.problem import RELATIONS, Problem, parameter, relation_of
from benchmarks.sides.on_torch import TORCH, adam, compiled, eager, ids

forms = Forms()


def adjacency(problem: Problem, values: np.ndarray | None = None) -> torch.Tensor:
    """The sparse matrix whose row v lists the sources of v."""
    entries = torch.ones(problem.num_edges) if values is None else torch.tensor(values)
    size = (problem.num_nodes,) * 2
    return torch.sparse_csr_tensor(ids(problem.indptr), ids(problem.src), entries, size)


@torch.no_grad()
def load(module: torch.nn.Module, keys: dict[str, str]) -> torch.nn.Module:
    """Set each weight to PGL's of the key that `keys` gives for it, and the others to 0."""
    for name, weight in module.named_parameters():
        if name not in keys:
            weight.zero_()
        elif name.endswith(".weight") and weight.ndim == 2:  # A Linear: [out, in] here.
            weight.copy_(torch.tensor(parameter(keys[name], *weight.shape[::-1]).T))
        else:
            shape = weight.shape[1:] if name.startswith("att") else weight.shape
            weight.copy_(torch.tensor(parameter(keys[name], *shape)))
    return module


def linears(**names: str) -> dict[str, str]:
    return {f"{theirs}.weight": f"{ours}.weight" for theirs, ours in names.items()}


class Counterparts:
    """Each method returns a module and its call. Where it can, a layer takes a sparse matrix."""

    def __init__(self, problem: Problem, sparse: bool) -> None:
        self.problem, self.width = problem, problem.width
        self.attention = (problem.width, problem.head_width, problem.heads)
        self.edges = ids(np.stack([problem.src, problem.dst]))
        self.edge_weight = torch.tensor(problem.gcn_weight)
        self.plain = adjacency(problem) if sparse else self.edges
        weighted = adjacency(problem, problem.gcn_weight)
        self.normalized = (weighted,) if sparse else (self.edges, self.edge_weight)
        self.count = len(problem.sizes)
        self.batch = ids(np.repeat(np.arange(self.count), problem.sizes))

    @staticmethod
    def calling(module: torch.nn.Module, keys: dict[str, str], *args: object) -> tuple:
        return load(module, keys), lambda x: module(x, *args)

    def GCNConv(self) -> tuple:
        conv = nn.GCNConv(self.width, self.width, normalize=False)
        return self.calling(conv, linears(lin="linear"), *self.normalized)

    def GATConv(self) -> tuple:
        keys = linears(lin="linear") | {"att_src": "weight_src", "att_dst": "weight_dst"}
        return self.calling(nn.GATConv(*self.attention, add_self_loops=False), keys, self.edges)

    def GATv2Conv(self) -> tuple:
        conv = nn.GATv2Conv(*self.attention, add_self_loops=False, share_weights=True)
        return self.calling(conv, linears(lin_l="linear") | {"att": "attn"}, self.edges)

    def TransformerConv(self) -> tuple:
        keys = linears(lin_query="q", lin_key="k", lin_value="v", lin_skip="skip_feat")
        return self.calling(nn.TransformerConv(*self.attention), keys, self.edges)

    def GraphSageConv(self) -> tuple:
        conv = nn.SAGEConv(self.width, self.width, aggr="sum", normalize=True)
        return self.calling(conv, linears(lin_l="neigh_linear", lin_r="self_linear"), self.plain)

    def GINConv(self) -> tuple:
        first, second = (torch.nn.Linear(self.width, self.width) for _ in range(2))
        mlp = torch.nn.Sequential(first, torch.nn.LayerNorm(self.width), torch.nn.ReLU(), second)
        keys = linears(**{"nn.0": "linear1", "nn.1": "layer_norm", "nn.3": "linear2"})
        return self.calling(nn.GINConv(mlp), keys, self.plain)

    def RGCNConv(self) -> tuple:
        conv = nn.RGCNConv(self.width, self.width, len(RELATIONS), root_weight=False, bias=False)
        kinds = ids(relation_of(self.edges.numpy().T))
        return self.calling(conv, {"weight": "weight"}, self.edges, kinds)

    def APPNP(self) -> tuple:
        return self.calling(nn.APPNP(10, 0.2, normalize=False), {}, *self.normalized)

    def GCNII(self) -> tuple:
        hops = [nn.GCN2Conv(self.width, 0.2, 0.5, i + 1, normalize=False) for i in range(10)]
        keys = {f"{i}.weight1": f"mlps.{i}.weight" for i in range(10)}

        def call(x: torch.Tensor) -> torch.Tensor:
            h = x
            for hop in hops:
                h = hop(h, x, *self.normalized)
            return h

        return load(torch.nn.ModuleList(hops), keys), call

    def SGCConv(self) -> tuple:
        conv = nn.SGConv(self.width, self.width, 2, add_self_loops=False, bias=False)
        return self.calling(conv, linears(lin="linear"), self.plain)

    def SSGCConv(self) -> tuple:
        conv = nn.SSGConv(self.width, self.width, 0.05, 16, add_self_loops=False, bias=False)
        return self.calling(conv, linears(lin="linear"), self.plain)

    def LightGCNConv(self) -> tuple:
        return self.calling(nn.LGConv(normalize=False), {}, *self.normalized)

    def FAConv(self) -> tuple:
        conv = nn.FAConv(self.width, eps=0.0, normalize=False)
        halves = torch.tensor(parameter("gate.weight", 2 * self.width, 1)).view(2, 1, -1)
        conv.load_state_dict({"att_l.weight": halves[0], "att_r.weight": halves[1]})
        return conv, lambda x: conv(x, x, self.edges, self.edge_weight)

    def GraphPool(self) -> tuple:
        batch = self.batch if self.count > 1 else None  # Without one it is a plain sum.
        return torch.nn.Module(), lambda x: nn.global_add_pool(x, batch, self.count)

    def GraphNorm(self) -> tuple:
        return self.calling(nn.GraphSizeNorm(), {}, self.batch, self.count)

    def GlobalAttention(self) -> tuple:
        pool = nn.AttentionalAggregation(torch.nn.Linear(self.width, 1))
        return self.calling(pool, linears(gate_nn="gate"), self.batch, None, self.count)

    def Set2Set(self) -> tuple:
        pool = nn.Set2Set(self.width, 1)
        keys = {name: name for name in pool.state_dict()}
        return self.calling(pool, keys, self.batch, None, self.count)

    def SAGPool(self) -> tuple:
        pool = nn.SAGPooling(self.width, GNN=partial(nn.GCNConv, add_self_loops=False, cached=True))
        load(pool, {"gnn.lin.weight": "gnn.linear.weight"})
        torch.nn.init.ones_(pool.select.weight)
        return pool, lambda x: pool(x, self.edges, batch=self.batch)[0].sum(0)


def built_in(problem: Problem, sparse: bool, prepare: Callable = eager) -> Case:
    module, call = getattr(Counterparts(problem, sparse), problem.variant)()
    x = TORCH.tensor(problem.node_rows(), True)
    return TORCH.forward_backward(partial(prepare(call), x), [x], module.parameters())


_ALL = [name for name in vars(Counterparts) if name[0].isupper()]
_SPARSE = "GCNConv GraphSageConv GINConv APPNP GCNII SGCConv SSGCConv LightGCNConv".split()  # noqa: SIM905
forms.add("PyG", *each("nn", _ALL))(partial(built_in, sparse=False))
forms.add("PyG, sparse", *each("nn", _SPARSE))(partial(built_in, sparse=True))
forms.add("PyG compiled", *each("nn", _ALL))(partial(built_in, sparse=False, prepare=compiled))


def train_batches(problem: Problem, prepare: Callable) -> Case:
    width, x = problem.width, torch.tensor(problem.node_rows())
    graphs = [Data(x[rows], ids(edges.T).contiguous()) for edges, rows in problem.parts()]
    labels = ids(problem.labels(len(graphs)))
    convs = [nn.GCNConv(width, width, add_self_loops=False) for _ in range(3)]
    head = torch.nn.Linear(width, 40)
    keys = {f"{i}.lin.weight": f"{i}.linear.weight" for i in range(3)} | {"3.weight": "3.weight"}
    model = load(torch.nn.ModuleList([*convs, head]), keys)
    batches = problem.batches(lambda chosen: Batch.from_data_list(graphs[chosen]))

    @partial(prepare, dynamic=True)
    def batch_loss(
        h: torch.Tensor, edges: torch.Tensor, member: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        for conv in convs:
            h = F.relu(conv(h, edges))
        return F.cross_entropy(head(nn.global_mean_pool(h, member, labels.shape[0])), labels)

    def loss(training: bool) -> torch.Tensor:
        chosen, batch = next(batches)
        return batch_loss(batch.x, batch.edge_index, batch.batch, labels[chosen])

    case = TORCH.training(loss, convs[0].lin.weight, adam(list(model.parameters())))
    return case._replace(results=lambda: [array.T for array in case.results()])


def train_gine(problem: Problem, prepare: Callable) -> Case:
    x, targets = torch.tensor(gine.atoms(problem)), torch.tensor(gine.targets(problem))
    graphs = [
        Data(x[rows], ids(edges.T).contiguous(), torch.tensor(bonds))
        for (edges, rows), bonds in zip(problem.parts(), gine.bonds(problem))
    ]
    linear = {}
    for name, matrix in gine.matrices(problem).items():
        linear[name] = torch.nn.Linear(*matrix.shape)
        linear[name].load_state_dict(
            {"weight": torch.tensor(matrix.T), "bias": torch.zeros(matrix.shape[1])}
        )
    convs = [nn.GINEConv(torch.nn.Identity()) for _ in range(gine.LAYERS)]
    norms = [torch.nn.BatchNorm1d(problem.width) for _ in range(gine.LAYERS)]
    batches = problem.batches(lambda chosen: Batch.from_data_list(graphs[chosen]), gine.BATCH_SIZE)

    @partial(prepare, dynamic=True)
    def batch_loss(*batch: torch.Tensor) -> torch.Tensor:
        x, edges, bonds, member, targets = batch
        x = linear["atoms"](x)
        for i, (conv, norm) in enumerate(zip(convs, norms)):
            x = conv(x, edges, linear[f"{i}.bonds"](bonds))
            x = F.relu(norm(linear[f"{i}.second"](F.relu(linear[f"{i}.first"](x)))))
        return F.mse_loss(linear["head"](nn.global_add_pool(x, member, targets.shape[0])), targets)

    def loss(training: bool) -> torch.Tensor:
        chosen, batch = next(batches)
        return batch_loss(batch.x, batch.edge_index, batch.edge_attr, batch.batch, targets[chosen])

    weights = list(torch.nn.ModuleList([*linear.values(), *norms]).parameters())
    case = TORCH.training(loss, weights[0], adam(weights))
    return case._replace(results=lambda: [array.T for array in case.results()])


for label, how in (("PyG", eager), ("PyG compiled", compiled)):
    forms.add(label, "train-batches", "train-ready-batches")(partial(train_batches, prepare=how))
    forms.add(label, "gine-random-batches")(partial(train_gine, prepare=how))
