"""Building, checking and sampling index arrays."""

from mpgraph.csr.topology import CSR, End, Topology

__all__ = ["CSR", "End", "Topology"]
