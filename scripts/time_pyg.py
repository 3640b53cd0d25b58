"""Time PyG's layers and whole models with and without `mp.torch.fuse`, for docs/from-pyg.md.

python -m scripts.time_pyg layers DATA    The table of all layers. DATA is the benchmark's folder.
python -m scripts.time_pyg models DATA    The table of whole models.
"""

import argparse
import copy
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch_geometric import nn

import mpgraph as mp
from benchmarks import graphs
from benchmarks.problem import Problem
from benchmarks.pyg_catalogue import catalogue
from benchmarks.rows import Row
from benchmarks.worker import resident

WIDTH, SECONDS, STEPS = 48, 0.3, 6
MATRIX_PER_EDGE = "FastRGCNConv", "RGATConv"  # On the largest graph, PyG needs 3.6 GB for each.
FORMS: dict[str, Callable[[Any], Any]] = {
    "PyG": lambda model: model,
    "torch.compile": torch.compile,
    "fused": mp.torch.fuse,
}
Edges = tuple[torch.Tensor, int]


def load(name: str, data: Path) -> Edges:
    with tempfile.TemporaryDirectory() as cache:
        problem = Problem(Row("gat", name), graphs.prepare(name, data, Path(cache)))
        return torch.tensor(problem.shuffled_edges.T.copy()).long(), problem.num_nodes


def molecules() -> Iterator[Edges]:
    """Batches of 64 chains with branches, of 10 to 35 atoms each."""
    rng = np.random.default_rng(0)
    for _ in range(40):
        place = np.concatenate([np.arange(n) for n in rng.integers(10, 36, 64)])
        atoms = np.flatnonzero(place)
        bonds = np.stack([atoms, atoms - np.minimum(rng.integers(1, 4, len(atoms)), place[atoms])])
        yield torch.tensor(np.hstack([bonds, bonds[::-1]])), len(place)


def step_time(layer: Any, calls: Iterator[Any]) -> float:
    args = next(calls)
    start = time.perf_counter()
    out = layer(*args)
    out = out["a"] if isinstance(out, dict) else out
    out.backward(out.detach())
    return time.perf_counter() - start


def speed_up(name: str, batches: list[Edges]) -> float:
    """The two forms take turns, so that a slow moment of the machine meets both."""
    entries = [catalogue(*edges, WIDTH)[name] for edges in batches]
    plain, calls = entries[0][0](), [arguments() for _, arguments in entries]
    forms = [
        (layer, itertools.cycle(calls)) for layer in (plain, mp.torch.fuse(copy.deepcopy(plain)))
    ]
    step_time(*forms[1])
    pairs, end = [], time.perf_counter() + SECONDS
    while len(pairs) < 2 or time.perf_counter() < end:
        pairs.append([step_time(*form) for form in forms])
    return statistics.median(before / after for before, after in pairs)


def left_to_torch(name: str) -> str:
    make, arguments = catalogue(torch.randint(30, (2, 150)), 30, 12)[name]
    with mp.explain() as plan:
        mp.torch.fuse(make())(*arguments())
    names = ", ".join(dict.fromkeys(f"`{what}`" for what, _ in plan.in_torch))
    if not any(kernel.on_edges for kernel in plan.kernels):
        return "no"
    return f"up to {names}" if names else "yes"


def time_layers(data: Path, names: list[str]) -> None:
    inputs = [[load("astroph", data)], [load("cora", data)], list(molecules())]
    print("| layer | fused | ca-AstroPh | Cora | molecules |\n|---|---|---|---|---|")
    for name in names or catalogue(*inputs[1][0], WIDTH):
        left_out = int(name in MATRIX_PER_EDGE)
        cells = [f"{speed_up(name, batches):.2f}x" for batches in inputs[left_out:]]
        ratios = " | ".join(["not timed"] * left_out + cells)
        print(f"| `{name}` | {left_to_torch(name)} | {ratios} |", flush=True)


def classifier(make: Callable[[], Any], data: Path) -> tuple[Any, Callable[[Any], Any]]:
    edge_index, count = load("astroph", data)
    x, labels = torch.randn(count, 64), torch.randint(8, (count,))
    return make(), lambda model: F.cross_entropy(model(x, edge_index), labels)


def schnet(_: Path) -> tuple[Any, Callable[[Any], Any]]:
    """Eight clusters of 125 atoms, with a loss on the forces."""
    grid = torch.cartesian_prod(*[torch.arange(5.0)] * 3) * 2.2
    positions, batch = grid.repeat(8, 1) + torch.randn(1000, 3) / 5, torch.arange(1000) // 125
    elements, target = torch.randint(1, 10, (1000,)), torch.randn(1000, 3)
    graph = mp.Graph.from_points(positions.numpy(), radius=5, graph_ids=batch.numpy())
    edge_index = graph.to_pyg().edge_index

    def neighbours(pos: torch.Tensor, _: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return edge_index, (pos[edge_index[0]] - pos[edge_index[1]]).norm(dim=-1)

    def loss(model: Any) -> torch.Tensor:
        pos = positions.clone().requires_grad_()
        [slope] = torch.autograd.grad(model(elements, pos, batch).sum(), pos, create_graph=True)
        return F.mse_loss(-slope, target)

    return nn.SchNet(num_interactions=3, cutoff=5, interaction_graph=neighbours), loss


MODELS: dict[str, Callable[[Path], Any]] = {
    "GAT": lambda data: classifier(lambda: nn.GAT(64, 64, 3, 8, heads=4, v2=True), data),
    "GraphSAGE": lambda data: classifier(lambda: nn.GraphSAGE(64, 64, 3, 8), data),
    "SchNet": schnet,
}


def train(name: str, form: str, data: Path) -> str:
    """In a process of its own, for its peak memory."""
    torch.manual_seed(0)
    model, loss_of = MODELS[name](data)
    optimizer, model, times = torch.optim.Adam(model.parameters()), FORMS[form](model), []
    before = resident("VmRSS")
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    added = (resident("VmHWM") - before) / 1e6
    return f"{statistics.median(times[1:]) * 1e3:,.0f} ms | {added:,.0f} MB | {loss.item():.6f}"


def time_models(data: Path, names: list[str]) -> None:
    print(f"| model | form | step | memory added | loss of step {STEPS} |\n|---|---|---|---|---|")
    for name, form in itertools.product(names or MODELS, FORMS):
        if (name, form) == ("SchNet", "torch.compile"):
            continue  # It has no second derivatives.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(
                f"| `{name}` | {form} | {process.submit(train, name, form, data).result()} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["layers", "models"])
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    (time_layers if options.table == "layers" else time_models)(options.data, options.names)
