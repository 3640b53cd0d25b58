"""Pictures of graphs and of training."""

from mpgraph.plot.learning import embeddings, training_curves

__all__ = ["embeddings", "training_curves"]
