"""Message passing on graphs: PGL's send and recv, fused into generated kernels."""

__version__ = "0.1.0"
