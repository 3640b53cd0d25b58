"""The figures of docs/distributed.md.

python -m benchmarks.distributed speed FOLDER     time and memory on 1 and 2 ranks
python -m benchmarks.distributed traffic          bytes exchanged by 2 to 64 parts
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import mpgraph as mp
from mpgraph.bench.synthetic import random_edges
from mpgraph.distributed.world import world

WIDTH, LAYERS = 64, 3
# Each layer's rows go forward. Their gradients come back, but the input needs none.
BYTES_PER_HALO_NODE = (2 * LAYERS - 1) * WIDTH * 4


def mesh(num_nodes: int) -> mp.Graph:
    """A square grid of triangles, numbered row by row: 6 edges into each inner node."""
    side = round(num_nodes**0.5)
    ids = np.arange(side * side).reshape(side, side)
    ends = (ids[:, :-1], ids[:, 1:]), (ids[:-1], ids[1:]), (ids[:-1, :-1], ids[1:, 1:])
    edges = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in ends])
    return mp.Graph(np.concatenate([edges, edges[:, ::-1]]))


def power_law(num_nodes: int) -> mp.Graph:
    edges = random_edges("power-law", num_nodes, 3 * num_nodes)
    return mp.Graph(np.concatenate([edges, edges[:, ::-1]]), num_nodes)


def traffic(args: argparse.Namespace) -> None:
    print("| graph | method | parts | halo nodes | MB a step | MB for the largest halo |")
    print("|---|---|---|---|---|---|")
    for make in (mesh, power_law):
        g = make(args.nodes)
        src, dst = g.edges.T
        for method in args.methods:
            for count in args.parts:
                parts = getattr(mp.partition, f"{method}_partition")(g, count)
                is_halo = np.zeros((count, g.num_nodes), bool)
                is_halo[parts[dst], src] = True
                is_halo[parts, g.nodes] = False
                halos = is_halo.sum(1)
                total, most = (n * BYTES_PER_HALO_NODE / 1e6 for n in (halos.sum(), halos.max()))
                cells = (
                    make.__name__,
                    method,
                    count,
                    f"{halos.sum():,}",
                    f"{total:,.1f}",
                    f"{most:,.2f}",
                )
                print("|", " | ".join(map(str, cells)), "|", flush=True)


def speed(args: argparse.Namespace) -> None:
    folders = {count: args.folder / f"mesh-{args.nodes}-in-{count}" for count in (1, 2)}
    for count, folder in folders.items():
        if not folder.exists():
            g = mesh(args.nodes)
            g.node_feat["x"] = np.random.default_rng(0).random((g.num_nodes, WIDTH), np.float32)
            mp.distributed.dump_parts(g, mp.partition.metis_partition(g, count), folder)
    print("| model | ranks | ms a step | speed-up | MB a rank | share | MB sent a step |")
    print("|---|---|---|---|---|---|---|")
    for model in args.models:
        one, two = (launch(count, folder, model, args.steps) for count, folder in folders.items())
        for count, run in enumerate((one, two), 1):
            print(
                f"| {model} | {count} | {run['seconds'] * 1e3:,.0f} "
                f"| {one['seconds'] / run['seconds']:.2f} | {run['peak'] / 1e6:,.0f} "
                f"| {run['peak'] / one['peak']:.0%} | {run['sent'] / 1e6:.1f} |",
                flush=True,
            )


def launch(count: int, folder: Path, model: str, steps: int) -> dict[str, float]:
    program = "-m", "benchmarks.distributed", "rank", str(folder), model, str(steps)
    command = "mpiexec", "-n", str(count), sys.executable, *program
    env = os.environ | {"MPGRAPH_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "600"}
    return json.loads(subprocess.check_output(command, env=env))


class EdgeMLP(mp.nn.Module):
    def __init__(self) -> None:
        self.mlp = mp.nn.MLP([2 * WIDTH, WIDTH, WIDTH])

    def forward(self, g: mp.Graph, x: mp.Tensor) -> mp.Tensor:
        msgs = g.send(lambda src, dst, edge: self.mlp(mp.concat([src, dst], axis=1)), x)
        return g.recv(msgs, "mean")


MODELS = {
    "gcn": lambda: mp.nn.GCNConv(WIDTH, WIDTH),
    "gat": lambda: mp.nn.GATConv(WIDTH, WIDTH // 4, 0, 0, num_heads=4),
    "edge-mlp": EdgeMLP,
}


def rank(args: argparse.Namespace) -> None:
    """Train, and have rank 0 print the median step, the largest peak, and all that was sent."""
    g, job = mp.distributed.DistGraph.load(args.folder), world()
    layers = mp.nn.ModuleList(MODELS[args.model]() for _ in range(LAYERS))
    optimizer = mp.optim.Adam(layers.parameters())
    seconds = []
    for _ in range(2 + args.steps):
        start, before, h = time.perf_counter(), job.bytes_sent, mp.Tensor(g.node_feat["x"])
        for layer in layers:
            h = mp.relu(layer(g, h))
        optimizer.zero_grad()
        ((h * h).sum() / g.total_nodes).backward()
        mp.distributed.sum_gradients(layers.parameters())
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # As Linux counts it.
    peaks, sent = zip(*job.gather((peak, job.bytes_sent - before), "reports"))
    if job.rank == 0:
        print(
            json.dumps({"seconds": np.median(seconds[2:]), "peak": max(peaks), "sent": sum(sent)})
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure mp.distributed.")
    commands = parser.add_subparsers(required=True)

    def command(run):
        subparser = commands.add_parser(run.__name__)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    add = command(speed)
    add("folder", type=Path, help="where the mesh's parts are kept")
    add("--nodes", type=int, default=1_000_000)
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--steps", type=int, default=5)
    add = command(traffic)
    add("--nodes", type=int, default=250_000)
    add("--parts", type=int, nargs="+", default=[2, 4, 8, 16, 32, 64])
    add("--methods", nargs="+", choices=["metis", "random"], default=["metis", "random"])
    add = command(rank)
    add("folder")
    add("model")
    add("steps", type=int)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
