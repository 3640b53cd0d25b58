"""Train PyTorch Geometric's GAT on the recipe of `mpgraph train --model gat`, for comparison.

    python scripts/pyg_accuracy.py FOLDER_OF_PLANETOID_FILES pubmed --runs 20

Needs torch and torch_geometric, but not mpgraph.
"""

import argparse
import copy
import statistics
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric.io import read_planetoid_data
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_remaining_self_loops, k_hop_subgraph

DROPOUT = 0.6
PATIENCE = 100
RECIPES = {  # output heads, learning rate, weight decay, validation scores to watch
    "cora": (1, 0.005, 5e-4, ("loss", "accuracy")),
    "citeseer": (1, 0.005, 5e-4, ("accuracy",)),
    "pubmed": (8, 0.01, 1e-3, ("loss",)),
}


def drop_values(conv: GATConv, inputs: tuple) -> tuple:
    """The paper's third dropout, which PyG's layer lacks: projected features, after scoring."""
    edge_index, size, arguments = inputs
    source, destination = arguments["x"]
    dropped = F.dropout(source, DROPOUT, conv.training)
    return edge_index, size, {**arguments, "x": (dropped, destination)}


class GAT(torch.nn.Module):
    def __init__(self, features: int, classes: int, output_heads: int) -> None:
        super().__init__()
        shared = {"dropout": DROPOUT, "add_self_loops": False}
        self.first = GATConv(features, 8, heads=8, **shared)
        self.second = GATConv(64, classes, heads=output_heads, concat=False, **shared)
        for conv in (self.first, self.second):
            conv.register_propagate_forward_pre_hook(drop_values)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        h = F.elu(self.first(F.dropout(x, DROPOUT, self.training), edge_index))
        return self.second(F.dropout(h, DROPOUT, self.training), edge_index)


class Part:
    """Some nodes and all that two layers can see from them: the same scores for less work."""

    def __init__(self, data: Any, mask: torch.Tensor) -> None:
        edges, _ = add_remaining_self_loops(data.edge_index, num_nodes=data.num_nodes)
        nodes = mask.nonzero()[:, 0]
        seen, self.edges, self.rows, _ = k_hop_subgraph(
            nodes, 2, edges, relabel_nodes=True, directed=True
        )
        self.x = F.normalize(data.x[seen], p=1)
        self.y = data.y[nodes]

    def score(self, model: GAT) -> tuple[torch.Tensor, float]:
        logits = model(self.x, self.edges)[self.rows]
        return F.cross_entropy(logits, self.y), (logits.argmax(1) == self.y).float().mean().item()


def run(data: Any, name: str, seed: int) -> float:
    output_heads, lr, weight_decay, watch = RECIPES[name]
    train, val, test = (Part(data, m) for m in (data.train_mask, data.val_mask, data.test_mask))
    torch.manual_seed(seed)
    model = GAT(data.num_features, int(data.y.max()) + 1, output_heads)
    optimizer = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=weight_decay)
    records = dict.fromkeys(watch, -float("inf"))
    waited = 0
    while waited < PATIENCE:
        optimizer.zero_grad()
        train.score(model.train())[0].backward()
        optimizer.step()
        with torch.no_grad():
            loss, accuracy = val.score(model.eval())
        scores = {"loss": -loss.item(), "accuracy": accuracy}
        reached = [scores[key] >= records[key] for key in watch]
        records = {key: max(records[key], scores[key]) for key in watch}
        waited = 0 if any(reached) else waited + 1
        if all(reached):
            best = copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return test.score(model)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    data = read_planetoid_data(args.folder, args.name)
    accuracies = []
    for seed in range(args.runs):
        accuracies.append(run(data, args.name, seed))
        print(f"seed {seed}: {accuracies[-1]:.1%}", flush=True)
    print(f"mean {statistics.mean(accuracies):.2%}, deviation {statistics.stdev(accuracies):.2%}")
