"""`mpgraph partition`: writes the parts that `mpgraph train --parts` reads."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

import mpgraph as mp
from mpgraph.cli.options import given
from mpgraph.cli.train import DATA_FLAGS, add_data_arguments, check_data_arguments, load_data
from mpgraph.csr.ids import as_count
from mpgraph.partition import metis_partition, random_partition
from mpgraph.training.parts import as_graph

METHODS: dict[str, Callable] = {"metis": metis_partition, "random": random_partition}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("count", type=int, metavar="N", help="the number of parts, one for each rank")
    add("folder", metavar="FOLDER", help="where to write them")
    add("--method", choices=METHODS, default="metis", help="default: metis")
    add("--graph", metavar="DUMP", help="a folder that Graph.dump wrote, in place of a data set")
    add("--seed", type=int, default=0, metavar="S", help="of a random split or partition")
    add_data_arguments(parser)


def run(args: argparse.Namespace) -> None:
    as_count(args.count, "The number of parts", least=1)
    check_data_arguments(args)
    if args.graph and given(args, DATA_FLAGS):
        raise ValueError("Give either --graph or a data set.")
    say = partial(print, flush=True)
    graph = mp.Graph.load(args.graph) if args.graph else as_graph(*load_data(args, say))
    mp.seed(args.seed)
    parts = METHODS[args.method](graph, args.count)
    mp.distributed.dump_parts(graph, parts, args.folder, args.count)
    sizes = np.bincount(parts, minlength=args.count)
    say(f"wrote {args.count} parts of {sizes.min():,} to {sizes.max():,} nodes to {args.folder}")
