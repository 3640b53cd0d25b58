"""One row of a report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One implementation on one problem. A wrong or failed one has a `fault` and no timing."""

    graph: str
    num_nodes: int
    num_edges: int
    width: int
    dtype: str
    threads: int
    kind: str  # "segment", "gather" or "layer"; or a row's name in `python -m benchmarks`.
    reducer: str
    backward: bool
    implementation: str
    fault: str | None = None
    error: float | None = None  # The largest difference from the right answer, relative to it.
    seconds: float | None = None  # The median.
    spread_seconds: float | None = None  # The distance between the quartiles.
    compile_seconds: float | None = None  # How much longer the first call took.
    edges_per_second: float | None = None
    gb_per_second: float | None = None
    peak_bytes: int | None = None
    low_seconds: float | None = None  # The lower quartile.
    gflops_per_second: float | None = None
    order: str = "given"
    skew: float | None = None  # If one was asked for.
    median_degree: float | None = None
    max_degree: int | None = None
    degree_deviation: float | None = None
    empty_rows: int | None = None

    @property
    def setting(self) -> str:
        about = [f"{self.num_nodes:,} nodes", f"{self.num_edges:,} edges"]
        about += [f"skew {self.skew:g}"] if self.skew is not None else []
        about += [f"{self.order} order"] if self.order != "given" else []
        rest = f"width {self.width}, {self.dtype}, threads: {self.threads}"
        return f"{self.graph} ({', '.join(about)}), {rest}"

    @property
    def operation(self) -> str:
        return f"{self.kind} {self.reducer}".strip() + (" + backward" if self.backward else "")

    @property
    def quartiles(self) -> tuple[float, float]:
        """The seconds between which the middle half of the calls lay."""
        assert self.seconds is not None and self.spread_seconds is not None
        low = self.low_seconds or self.seconds - self.spread_seconds / 2
        return low, low + self.spread_seconds
