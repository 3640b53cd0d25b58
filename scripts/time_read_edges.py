"""Time `mp.io.read_edges` on 10 million edges, beside Arrow's bare parse and id factorisation."""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.csv import ParseOptions, ReadOptions, WriteOptions, read_csv, write_csv

from mpgraph.io import read_edges

NODES, EDGES = 1_000_000, 10_000_000


def bare(path: Path, separator: str) -> None:
    reading = ReadOptions(skip_rows=1, column_names=["source", "target"])
    source, target = read_csv(path, reading, ParseOptions(delimiter=separator)).columns
    pa.chunked_array(source.chunks + target.chunks).dictionary_encode()


rng = np.random.default_rng(0)
ends = rng.integers(NODES, size=(2, EDGES))
sparse = rng.choice(10**9, NODES, replace=False)
CSV, SNAP = (b"source,target\n", ",", b"\n"), (b"# FromNodeId\tToNodeId\n", "\t", b"\r\n")
FILES = {
    "0 to N - 1": (np.arange(NODES), CSV),
    "SNAP, CRLF": (np.arange(NODES), SNAP),
    "sparse": (sparse, CSV),
    "text": ([f"user{i}" for i in sparse], CSV),
}

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "edges.txt")
    for kind, (ids, (header, separator, line_end)) in FILES.items():
        columns = [pa.array(ids).take(end) for end in ends]
        options = WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
        write_csv(pa.table(columns, ["source", "target"]), path, options)
        path.write_bytes((header + path.read_bytes()).replace(b"\n", line_end))
        theirs, ours = (
            statistics.median(timeit.repeat(read, number=1, repeat=3))
            for read in (partial(bare, path, separator), partial(read_edges, path, progress=False))
        )
        print(f"{kind:12} Arrow {theirs:.2f} s, read_edges {ours:.2f} s: {ours / theirs:.2f} times")
