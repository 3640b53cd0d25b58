"""A whole JAX program: 200 epochs of GCN with validation, on the graph folder that is given."""

import json
import sys
from pathlib import Path

import jax

from benchmarks.problem import Problem
from benchmarks.rows import Row
from benchmarks.sides.jax import Trainer, gcn_logits, node_loss, node_task


def main(folder: Path) -> None:
    problem = Problem(Row("train-gcn", folder.name, width=16), folder)
    weights, data = node_task(problem)
    trainer = Trainer(node_loss(gcn_logits), weights)
    labels, validation, test = (problem.load(key) for key in ("labels", "validation", "test"))

    @jax.jit
    def accuracies(weights: dict, data: tuple) -> list[jax.Array]:
        right = gcn_logits(weights, *data[:3], [None] * 4).argmax(1) == labels
        return [right[nodes].mean() for nodes in (validation, test)]

    history = []
    for _ in range(200):
        trainer.step(data)
        history.append([float(share) for share in accuracies(trainer.state[0], data)])
    print(json.dumps({"validation_accuracy": max(history)[0], "test_accuracy": history[-1][1]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
