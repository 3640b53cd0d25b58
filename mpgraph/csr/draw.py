"""Drawing neighbours and walks at random.

Each random number is a hash of the seed and of the place in the output that it decides, so neither
the thread count nor the backend can change a result.
"""

from collections.abc import Callable

import numpy as np

from mpgraph.autograd.random import next_seed
from mpgraph.csr.ids import LIMIT, as_count
from mpgraph.csr.pairs import ordered_pairs
from mpgraph.csr.topology import CSR, Topology
from mpgraph.runtime import empty, is_small, kernel

NODES_PER_CHUNK = 128


def runner(loop: kernel, steps: int) -> Callable[..., None]:
    """`loop`, in plain Python if it takes so few steps that a compile would be the whole cost."""
    return loop.interpreted if is_small(16 * steps) else loop


def as_fan_out(value: int, name: str) -> int:
    """The most edges to draw for a node. As in PGL, -1 stands for all of them."""
    count = as_count(value, name, least=-1)
    return LIMIT if count == -1 else count


def sample_rows(
    csr: CSR, nodes: np.ndarray, fan_out: int, shuffle: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw up to `fan_out` edges from the row of each of `nodes` (int64), without replacement.

    Returns `(offsets, neighbors, places)`: entries `offsets[i]` to `offsets[i + 1]` belong to
    `nodes[i]`, and `places` are the edges' positions in `csr`.
    """
    starts = csr.indptr.take(nodes)
    degrees = csr.indptr.take(nodes + 1) - starts
    offsets = np.zeros(len(nodes) + 1, np.int64)
    np.minimum(degrees, fan_out).cumsum(out=offsets[1:])
    total = as_count(int(offsets[-1]), "The number of sampled edges")
    neighbors, places = empty(total, np.int32), empty(total, np.int32)
    seed = next_seed() if shuffle or fan_out < LIMIT else 0
    arguments = starts, degrees, offsets, csr.indices, seed, shuffle, neighbors, places
    runner(draw_edges, total)(*arguments, chunks=-(-len(nodes) // NODES_PER_CHUNK))
    return offsets, neighbors, places


def sample_walks(
    topology: Topology, nodes: np.ndarray, length: int, p: float, q: float
) -> tuple[np.ndarray, np.ndarray]:
    """node2vec's walks from `nodes` (int64): `[len(nodes), length]` ids, and each walk's length."""
    indptr, successors, _ = topology.csr("src")
    # Only q makes a step ask whether an edge exists, which is a binary search in sorted rows.
    ordered, ends = successors, topology.ids.values()
    if q != 1:
        ordered = topology.remember("ordered_successors", lambda: ordered_pairs(*ends)[1])
    least = min(p, 1.0, q)
    weights = least / p, least, least / q  # Scaled so that the largest is 1.
    walks = np.empty((len(nodes), length), np.int32)
    walks[:, 0] = nodes
    lengths = np.ones(len(nodes), np.int64)
    arguments = indptr, successors, ordered, *weights, next_seed(), length, walks, lengths
    runner(extend_walks, walks.size)(*arguments, chunks=-(-len(nodes) // NODES_PER_CHUNK))
    return walks, lengths


def splitmix(seed: int | np.uint64, counter: int) -> np.uint64:
    """Number `counter` of the stream that starts at `seed` (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def uniform(seed: np.uint64, counter: int) -> np.float64:
    """A number in [0, 1)."""
    return np.int64(splitmix(seed, counter) >> np.uint64(11)) * np.float64(2.0**-53)


def below(seed: np.uint64, counter: int, count: int) -> int:
    """A number in `range(count)`."""
    return int(uniform(seed, counter) * count)


def choose_few(
    seed: np.uint64, start: int, degree: int, places: np.ndarray, first: int, count: int
) -> None:
    """Floyd's algorithm: `count` draws, each compared with those before it."""
    for j in range(count):
        newest = degree - count + j
        place = start + below(seed, j, newest + 1)
        taken = False
        for earlier in range(first, first + j):
            taken |= places[earlier] == place
        places[first + j] = start + newest if taken else place


def choose_many(
    seed: np.uint64, start: int, degree: int, places: np.ndarray, first: int, count: int
) -> None:
    """One pass along the row, taking each edge with the chance `still wanted / still to come`."""
    taken = 0
    for j in range(degree):
        if below(seed, j, degree - j) < count - taken:
            places[first + taken] = start + j
            taken += 1


@kernel
def draw_edges(
    chunk: int,
    starts: np.ndarray,
    degrees: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    seed: int,
    shuffle: int,
    neighbors: np.ndarray,
    places: np.ndarray,
) -> None:
    low = chunk * NODES_PER_CHUNK
    high = min(low + NODES_PER_CHUNK, len(starts))
    for i in range(low, high):
        own_seed = splitmix(seed, i)
        first, count = offsets[i], offsets[i + 1] - offsets[i]
        if count == degrees[i]:
            for j in range(count):
                places[first + j] = starts[i] + j
        elif count * count < 64 * degrees[i]:
            choose_few(own_seed, starts[i], degrees[i], places, first, count)
        else:
            choose_many(own_seed, starts[i], degrees[i], places, first, count)
        for j in range(1, count if shuffle else 0):
            a, b = first + j, first + below(own_seed, degrees[i] + j, j + 1)
            places[a], places[b] = places[b], places[a]
    # A loop of its own, so that the CPU can wait for many of these scattered reads at once.
    for j in range(offsets[low], offsets[high]):
        neighbors[j] = indices[places[j]]


def step_weight(
    indptr: np.ndarray,
    ordered: np.ndarray,
    previous: int,
    candidate: int,
    weights: tuple[float, float, float],
) -> float:
    """The weight for going back to `previous`, to one of its successors, or further away."""
    back, near, far = weights
    if candidate == previous:
        return back
    low, high = indptr[previous], indptr[previous + 1]
    while near != far and low < high:
        middle = (low + high) // 2
        if ordered[middle] == candidate:
            return near
        if ordered[middle] < candidate:
            low = middle + 1
        else:
            high = middle
    return far


def biased_step(
    seed: np.uint64,
    indptr: np.ndarray,
    successors: np.ndarray,
    ordered: np.ndarray,
    previous: int,
    current: int,
    weights: tuple[float, float, float],
) -> int:
    """A successor of `current`, with a chance in proportion to its `step_weight`."""
    start, degree = indptr[current], indptr[current + 1] - indptr[current]
    # Draw uniformly and accept by weight, which seldom needs more than a few tries.
    for attempt in range(degree):
        candidate = successors[start + below(seed, 2 * attempt, degree)]
        weight = step_weight(indptr, ordered, previous, candidate, weights)
        if uniform(seed, 2 * attempt + 1) < weight:
            return candidate
    # Extreme weights could take for ever that way, so finish with one exact pass.
    total = 0.0
    for j in range(degree):
        weight = step_weight(indptr, ordered, previous, successors[start + j], weights)
        total += weight
        if uniform(seed, 2 * degree + j) * total < weight:
            candidate = successors[start + j]
    return candidate


@kernel
def extend_walks(
    chunk: int,
    indptr: np.ndarray,
    successors: np.ndarray,
    ordered: np.ndarray,
    back: float,
    near: float,
    far: float,
    seed: int,
    length: int,
    walks: np.ndarray,
    lengths: np.ndarray,
) -> None:
    # The walks of a chunk advance together, so that their waits for memory overlap.
    for step in range(1, length):
        for i in range(chunk * NODES_PER_CHUNK, min((chunk + 1) * NODES_PER_CHUNK, len(lengths))):
            if lengths[i] < step:
                continue
            place = i * length + step
            current = walks[place - 1]
            start, degree = indptr[current], indptr[current + 1] - indptr[current]
            if degree == 0:
                continue
            own_seed = splitmix(seed, place)
            if step == 1 or back == near == far:
                walks[place] = successors[start + below(own_seed, 0, degree)]
            else:
                previous, weights = walks[place - 2], (back, near, far)
                walks[place] = biased_step(
                    own_seed, indptr, successors, ordered, previous, current, weights
                )
            lengths[i] = step + 1
