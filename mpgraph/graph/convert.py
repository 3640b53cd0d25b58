"""To and from other libraries' graphs: PyG's `edge_index`, SciPy matrices and NetworkX."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.csr import Topology
from mpgraph.graph.features import Features, as_dense, checked_features

Names = str | Iterable[Any] | None  # Of attributes: one, several or all.


def edges_of_index(edge_index: Any) -> np.ndarray:
    """`[2, E]` as `[E, 2]`."""
    index = as_array(edge_index)
    if index.ndim != 2 or len(index) != 2:
        raise ValueError(
            f"edge_index has shape {index.shape}, but must be [2, E]; "
            "the constructor itself takes [E, 2]."
        )
    return index.T


def edges_of_matrix(matrix: Any) -> tuple[np.ndarray, tuple[int, int], Features]:
    """The edges, shape and edge features of a sparse or dense adjacency matrix."""
    import scipy.sparse

    if np.ndim(matrix) != 2:
        raise ValueError(f"An adjacency matrix has 2 axes, but this has {np.ndim(matrix)}.")
    entries = scipy.sparse.coo_array(matrix)
    # `setdiag(0)` and `kron` leave stored zeros behind, which nobody means as edges.
    kept = entries.data != 0
    edges = np.stack([entries.row[kept], entries.col[kept]]).T
    return edges, entries.shape, {"weight": entries.data[kept, None]}


def to_matrix(topology: Topology, edge_feat: Features, weight: Any) -> Any:
    """The adjacency matrix in CSR form, with the weights of repeated edges added up."""
    import scipy.sparse

    if weight in edge_feat:
        values = as_dense(edge_feat[weight])
    elif weight in (None, "weight"):
        values = np.ones(topology.num_edges, np.float32)
    else:
        raise KeyError(f"There is no edge feature {weight!r}, only {list(edge_feat)}.")
    if values.shape not in ((topology.num_edges,), (topology.num_edges, 1)):
        raise ValueError(
            f"edge_feat[{weight!r}] has shape {values.shape}, but a matrix holds one number for "
            f"each of the {topology.num_edges} edges; weight=None gives ones."
        )
    if values.itemsize < 4:  # The sum over repeated edges must not overflow.
        values = values.astype(np.float32)
    ends, shape = tuple(topology.ids.values()), tuple(topology.num_nodes.values())
    return scipy.sparse.csr_array((values.reshape(-1), ends), shape=shape)


def parts_of_networkx(
    graph: Any, node_attrs: Names, edge_attrs: Names
) -> tuple[list[tuple[int, int]], int, Features, Features]:
    """The arguments of `Graph` for a NetworkX graph."""
    labels = list(graph)
    position = {label: i for i, label in enumerate(labels)}
    edges = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(v, u, attrs) for u, v, attrs in edges if u != v]
    node_feat = _columns([attrs for _, attrs in graph.nodes(data=True)], node_attrs, "node", {})
    if labels != list(range(len(labels))):
        _add_labels(node_feat, labels)
    # In NetworkX an edge without a weight weighs 1.
    edge_feat = _columns([attrs for _, _, attrs in edges], edge_attrs, "edge", {"weight": 1})
    if "weight" in edge_feat and edge_feat["weight"].ndim == 1:
        edge_feat["weight"] = edge_feat["weight"][:, None]
    return [(position[u], position[v]) for u, v, _ in edges], len(labels), node_feat, edge_feat


def to_networkx(topology: Topology, node_feat: Features, edge_feat: Features) -> Any:
    """A NetworkX graph on the nodes 0 to N - 1."""
    import networkx

    pairs = list(zip(topology.ids["src"].tolist(), topology.ids["dst"].tolist()))
    graph = networkx.DiGraph() if len(set(pairs)) == len(pairs) else networkx.MultiDiGraph()
    graph.add_nodes_from(enumerate(_attributes(node_feat, topology.num_nodes["dst"], "node_feat")))
    edge_attrs = _attributes(edge_feat, len(pairs), "edge_feat")
    graph.add_edges_from((u, v, attrs) for (u, v), attrs in zip(pairs, edge_attrs))
    return graph


def _columns(rows: Sequence[Features], names: Names, kind: str, defaults: Features) -> Features:
    """A dict of attributes for each node or edge, turned into an array for each attribute."""
    if names is None:
        names = dict.fromkeys(key for row in rows for key in row)
    columns = {}
    for name in [names] if isinstance(names, str) else names:
        missing = sum(name not in row for row in rows)
        if missing and name not in defaults:
            raise ValueError(
                f"{missing} of {len(rows)} {kind}s lack the attribute {name!r}; "
                f"fill it in, or choose others with {kind}_attrs=[...]."
            )
        columns[name] = _column([row.get(name, defaults.get(name)) for row in rows])
    return columns


def _column(values: list[Any]) -> np.ndarray:
    """A numeric array if the values fit in one; else objects, so that 1 and "1" stay apart."""
    with suppress(ValueError):  # Raised for rows of different lengths.
        if (array := np.array(values)).dtype.kind in "biufc":
            if not _may_round_integers(array, values):
                return array
            exact = np.array(values, object)
            if all(isinstance(value, Integral) and int(value) >= 0 for value in exact.flat):
                return exact.astype(np.uint64)
    return np.fromiter(values, object, len(values))


def _may_round_integers(array: np.ndarray, values: list[Any]) -> bool:
    """NumPy makes floats of integers beside a float, and of int64 beside uint64."""
    if array.dtype.kind not in "fc":
        return False
    large = np.abs(array) >= np.float64(2**53)  # Below this, float64 holds every integer.
    return bool(large.any()) and any(
        isinstance(value, Integral) for value in np.array(values, object)[large]
    )


def _add_labels(node_feat: Features, labels: list[Any]) -> None:
    """The labels go to "id". An attribute of that name moves to "id_"."""
    if "id" in node_feat:
        name = "id_"
        while name in node_feat:
            name += "_"
        node_feat[name] = node_feat["id"]
    fit_int64 = all(isinstance(label, Integral) and abs(int(label)) < 2**63 for label in labels)
    node_feat["id"] = np.fromiter(labels, np.int64 if fit_int64 else object, len(labels))


def _attributes(features: Features, count: int, name: str) -> list[Features]:
    """The reverse of `_columns`."""
    rows: list[Features] = [{} for _ in range(count)]
    for key, value in checked_features(features, count, name).items():
        array = as_dense(value)
        if key == "weight" and array.shape == (count, 1):
            array = array[:, 0]  # NetworkX's algorithms expect plain numbers.
        for row, entry in zip(rows, array.tolist() if array.ndim == 1 else array.copy()):
            row[key] = entry
    return rows
