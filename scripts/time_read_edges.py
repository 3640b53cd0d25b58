"""Time `mp.io.read_edges` on 10 million edges, beside Arrow's bare parse and id factorisation."""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mpgraph.io import read_edges

NODES, EDGES = 1_000_000, 10_000_000


def bare(path: Path) -> None:
    source, target = pyarrow.csv.read_csv(path).columns
    pa.chunked_array(source.chunks + target.chunks).dictionary_encode()


rng = np.random.default_rng(0)
ends = rng.integers(NODES, size=(2, EDGES))
sparse = rng.choice(10**9, NODES, replace=False)
IDS = {"0 to N - 1": np.arange(NODES), "sparse": sparse, "text": [f"user{i}" for i in sparse]}

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "edges.csv")
    for kind, ids in IDS.items():
        columns = [pa.array(ids).take(end) for end in ends]
        unquoted = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns, ["source", "target"]), path, unquoted)
        theirs, ours = (
            statistics.median(timeit.repeat(partial(read, path), number=1, repeat=3))
            for read in (bare, partial(read_edges, progress=False))
        )
        print(f"{kind:12} Arrow {theirs:.2f} s, read_edges {ours:.2f} s: {ours / theirs:.2f} times")
