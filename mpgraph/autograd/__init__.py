"""A whole framework for message passing with derivatives of any order, small and slow.

It knows nothing of the compiler. In reading order:

ops        the table of operations, each with its gradient
node       the graph: a node is an operation on other nodes
grad       from a graph to the graph of its gradients
evaluate   computing a graph with NumPy
reducers   the table of ways to combine a node's messages
passing    gather and reduce, each of which is the other's gradient

The rest is convenience: `spelling` gives nodes an array's operators and methods, `numpy_functions`
(with `einsum` and `picking`) gives them NumPy's functions, `text` prints a graph, `sparse` sees a
sparse matrix as a graph, `arrays` converts a user's values, and `random` is the random stream.
"""

from mpgraph.autograd import numpy_functions  # noqa: F401  (It fills in NUMPY_SPELLINGS.)
