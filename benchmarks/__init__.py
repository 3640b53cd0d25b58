"""mpgraph beside PyG, DGL and PGL. Run `python -m benchmarks --help`; see docs/bench.md."""
