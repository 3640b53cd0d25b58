"""Zachary's karate club, from the copy that NetworkX has."""

import numpy as np

from mpgraph.dataset.base import NodeDataset
from mpgraph.graph import Graph


class KarateDataset(NodeDataset):
    """The 34 members of a club that split in two, and their 78 friendships (Zachary 1977).

    Each friendship is an edge each way, and `graph.edge_feat["settings"]` counts the settings in
    which the two met. A member's class is the side that they took. There are no features, so
    `features` is the identity matrix. The two leaders, nodes 0 and 33, are the training set. The
    other 32 are the test set, and no nodes are set aside for validation.
    """

    def __init__(self) -> None:
        import networkx

        club = Graph.from_networkx(networkx.karate_club_graph())
        names, sides = np.unique(club.node_feat["club"], return_inverse=True)
        self.class_names = names.tolist()
        # Under the name "weight", the models would use it unasked.
        settings = club.edge_feat["weight"].astype(np.float32)
        graph = Graph(club.edges, edge_feat={"settings": settings})
        features = np.eye(graph.num_nodes, dtype=np.float32)
        super().__init__(graph, features, sides, np.array([0, 33]), np.arange(0), np.arange(1, 33))
