"""From a graph to kernels. Start with `plan`, which calls the `stages` in order.

plan      graph in, list of steps out; cached by the graph's structure
run       computing nodes and gradients through their plans
execute   one step: by NumPy, by the `library`, or as a kernel
launch    a kernel's arrays and threads, over a `walk` of the edges
budget    which products are kept for `backward`
report    `mp.explain`

`graphs`, `layout`, `loops` and `products` are what the stages work on.
"""
