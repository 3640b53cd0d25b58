"""PGL's helpers."""

from mpgraph.utils import transform

__all__ = ["transform"]
