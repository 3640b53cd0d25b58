"""Whatever the bytes, a reader gives a sound result or a ValueError."""

import random

import numpy as np
import pytest

from mpgraph.dataset import TableDataset
from mpgraph.io import read_edges

EDGES = b'# graph\nsource,target,weight\na,b,1\nb,"c d",2.5\n7,a,3\n'
NODES = b'id,x,kind,label,split\na,1,p,u,train\nb,2.5,q,v,train\n"c d",3,p,u,val\n7,4,q,,\n'
PIECES = [*(bytes([c]) for c in b',;\t |"\n\r#%07-.e\0\xff'), "é٣".encode(), b"\r\n", b"nan", b""]


def mutated(data, rng):
    for _ in range(rng.randint(1, 5)):
        at = rng.randint(0, len(data))
        data = data[:at] + rng.choice(PIECES) + data[at + rng.choice([0, 0, 1, 1, 4, 30]) :]
    return data


@pytest.mark.parametrize("rounds", [400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_damaged_tables(tmp_path, rounds):
    rng = random.Random(rounds)
    edges, nodes = tmp_path / "edges.csv", tmp_path / "nodes.csv"
    accepted = 0
    for turn in range(rounds):
        edges.write_bytes(EDGES if turn % 3 == 0 else mutated(EDGES, rng))
        nodes.write_bytes(NODES if turn % 3 else mutated(NODES, rng))
        try:
            graph = read_edges(edges)
            assert len(set(graph.node_feat["id"].tolist())) == graph.num_nodes
            data = TableDataset(edges, nodes)
        except ValueError as error:
            assert ".csv" in str(error), (edges.read_bytes(), nodes.read_bytes())
        else:
            assert np.isfinite(data.features.sum())
            accepted += 1
    assert 0 < accepted < rounds
