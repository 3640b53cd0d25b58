"""The compiler's stages. Their alphabetical order is the order in which they run.

capture         the user's nodes  ->  their structure, without values or row counts
differentiate   a graph           ->  the graph of its gradients (for `backward` only)
optimise        a graph           ->  a cheaper graph with the same values
partition       a graph           ->  steps, each a kernel or a library call
per_row         a kernel's nodes  ->  what to compute for one edge
schedule        that              ->  loops over a node's edges, and their tiles
vectorise       a schedule        ->  statements on vectors
write           statements        ->  Numba source
"""
