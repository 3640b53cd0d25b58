"""A data set as the features of a graph's parts, for `mpgraph partition` and `train --parts`."""

import json
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from mpgraph.dataset import NodeDataset
from mpgraph.dataset.schema import Schema
from mpgraph.distributed import DistGraph
from mpgraph.distributed.world import world
from mpgraph.graph import Graph
from mpgraph.graph.features import as_dense

MASKS = ("train_mask", "val_mask", "test_mask")


def as_graph(data: NodeDataset, name: str) -> Graph:
    """The data's graph, with all else as its features. `name` decides the recipe."""
    nodes = {"x": data.features, "y": data.y}
    for mask, index in zip(MASKS, (data.train_index, data.val_index, data.test_index)):
        nodes[mask] = np.isin(data.graph.nodes, index)
    about = {
        "name": name,
        "class_names": data.class_names,
        "schema": asdict(schema_of(data)),
        "suits_input_dropout": bool(getattr(data, "suits_input_dropout", True)),
    }
    labels = {"mpgraph_dataset": np.array([json.dumps(about)], object)}
    return Graph.from_topology(data.graph.topology, [nodes], data.graph.edge_feat, None, labels)


def schema_of(data: NodeDataset) -> Schema:
    """How `mpgraph predict` is to read new files."""
    return getattr(data, "schema", None) or Schema.of_words(data.features.shape[1])


class PartDataset(NodeDataset):
    """This rank's nodes, from parts with the node features "x", "y" and "train_mask".

    "val_mask" and "test_mask" may be left out. `schema` is None unless `as_graph` made the graph.
    """

    def __init__(self, path: str | PathLike) -> None:
        graph = DistGraph.load(path)
        nodes = graph.node_feat
        if missing := [key for key in ("x", "y", MASKS[0]) if key not in nodes]:
            raise ValueError(
                f"Training needs the node features {missing}, but the parts in {path} have only "
                f"{list(nodes)}."
            )
        if nodes["x"].ndim != 2:
            raise ValueError(f"The node feature 'x' of the parts in {path} must be [nodes, F].")
        splits = [np.flatnonzero(nodes.get(mask, [])) for mask in MASKS]
        super().__init__(graph, nodes["x"], as_dense(nodes["y"]), *splits)
        about: dict[str, Any] = json.loads(graph.graph_feat.get("mpgraph_dataset", ["{}"])[0])
        self.name: str = about.get("name", "own")
        self.suits_input_dropout = about.get("suits_input_dropout", False)
        self.schema = Schema.from_dict(about["schema"]) if about else None
        largest = max(world().gather(int(np.max(self.y, initial=0)), "counts the classes"))
        self.class_names = about.get("class_names") or list(map(str, range(largest + 1)))

    @property
    def num_classes(self) -> int:
        """The number of classes in the whole graph."""
        return len(self.class_names)
