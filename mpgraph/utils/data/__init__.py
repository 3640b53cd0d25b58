"""PGL's data sets, and the loader that turns them into batches."""

from mpgraph.utils.data.dataloader import Dataloader
from mpgraph.utils.data.dataset import Dataset, StreamDataset

__all__ = ["Dataloader", "Dataset", "StreamDataset"]
