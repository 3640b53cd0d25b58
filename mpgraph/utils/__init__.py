"""PGL's helpers."""

from mpgraph.utils import data, logger, transform

__all__ = ["data", "logger", "transform"]
