"""Graphs that outgrow one machine: each MPI rank holds one part.

`world` has the ranks, `exchange` fetches the rows that other ranks own, `parts` writes and reads
the files, and `graph` passes messages on a part.
"""

from mpgraph.distributed.graph import DistGraph
from mpgraph.distributed.parts import dump_parts
from mpgraph.distributed.sums import sum_gradients, sum_over_ranks
from mpgraph.distributed.world import get_rank, get_world_size

__all__ = [
    "DistGraph",
    "dump_parts",
    "get_rank",
    "get_world_size",
    "sum_gradients",
    "sum_over_ranks",
]
