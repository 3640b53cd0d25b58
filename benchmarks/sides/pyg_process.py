"""A whole PyG program: 200 epochs of GCN with validation, on the graph folder that is given."""

import json
import sys
from pathlib import Path

import torch

from benchmarks.problem import Problem
from benchmarks.rows import Row
from benchmarks.sides.on_torch import gcn_model, ids, training
from benchmarks.sides.pyg import gcn_propagation


def main(folder: Path) -> None:
    torch.manual_seed(0)
    problem = Problem(Row("process", folder.name, width=16), folder)
    logits, weights = gcn_model(problem, gcn_propagation(problem))
    step = training(problem, logits, weights).run
    labels, validation, test = (ids(problem.load(key)) for key in ("labels", "validation", "test"))

    @torch.no_grad()
    def accuracy(nodes: torch.Tensor) -> float:
        return (logits(False)[nodes].argmax(1) == labels[nodes]).float().mean().item()

    history = []
    for _ in range(200):
        step()
        history.append(accuracy(validation))
    print(json.dumps({"validation_accuracy": max(history), "test_accuracy": accuracy(test)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
