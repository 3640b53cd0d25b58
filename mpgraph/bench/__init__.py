"""Time reduction kernels."""
