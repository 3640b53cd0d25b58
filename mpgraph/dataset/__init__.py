"""Data sets for node classification: the citation graphs, the karate club, and the user's files."""

from typing import Any

from mpgraph.dataset.base import NodeDataset
from mpgraph.dataset.cora import CoraDataset
from mpgraph.dataset.karate import KarateDataset
from mpgraph.dataset.planetoid import CitationDataset

__all__ = ["CitationDataset", "CoraDataset", "KarateDataset", "NodeDataset", "TableDataset"]


def __getattr__(name: str) -> Any:
    # On use, so that training on Cora does not wait for the table library.
    if name == "TableDataset":
        from mpgraph.dataset.tables import TableDataset

        return TableDataset
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
