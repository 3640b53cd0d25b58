"""Drawing neighbours and walks at random.

Each random number is a hash of the seed and of the place in the output that it decides, so neither
the thread count nor the backend can change a result.
"""

import math

import numpy as np

from mpgraph.autograd.random import next_seed
from mpgraph.csr.ids import LIMIT, as_count
from mpgraph.csr.pairs import ordered_pairs
from mpgraph.csr.topology import CSR, Topology
from mpgraph.runtime import empty, kernel
from mpgraph.runtime.kernels import runner

NODES_PER_CHUNK = 128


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
    starts, degrees = _spans(csr, nodes)
    offsets, total = _offsets(degrees, fan_out)
    neighbors, places = empty(total, np.int32), empty(total, np.int32)
    seed = next_seed() if shuffle or fan_out < LIMIT else 0
    arguments = starts, degrees, offsets, csr.indices, seed, shuffle, neighbors, places
    runner(draw_edges, total)(*arguments, chunks=_chunks(len(nodes)))
    return offsets, neighbors, places


def sample_rows_by_weight(
    csr: CSR, nodes: np.ndarray, fan_out: int, weights: np.ndarray, shuffle: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """As `sample_rows`, each draw in proportion to the `weights` of the edges not yet drawn.

    `weights` is indexed by edge id. A fourth array has the scale of each edge; see `Sample`.
    """
    starts, degrees = _spans(csr, nodes)
    rows, steps = (starts, degrees, csr.edge_ids, weights), int(degrees.sum())
    drawable = np.zeros(len(nodes), np.int64)
    runner(count_drawable, steps)(*rows, drawable, chunks=_chunks(len(nodes)))
    offsets, total = _offsets(drawable, fan_out)
    places, scales = empty(total, np.int32), empty(total, np.float64)
    arguments = *rows, drawable, offsets, next_seed(), shuffle, places, scales
    runner(draw_edges_by_weight, steps)(*arguments, chunks=_chunks(len(nodes)))
    return offsets, csr.indices.take(places), places, scales


def sample_walks(
    topology: Topology,
    nodes: np.ndarray,
    length: int,
    p: float,
    q: float,
    memory: int,
    weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """node2vec's walks from `nodes` (int64): `[len(nodes), length]` ids, and each walk's length.

    A node is near if an edge leads to it from one of the `memory` nodes before the current one.
    """
    indptr, successors, edge_ids = topology.csr("src")
    # Only q makes a step ask whether an edge exists, which is a binary search in sorted rows.
    ordered, ends = successors, topology.ids.values()
    if q != 1:
        ordered = topology.remember("ordered_successors", lambda: ordered_pairs(*ends)[1])
    sums = empty(0 if weights is None else len(weights), np.float64)
    if weights is not None:
        chunks = _chunks(len(indptr) - 1)
        runner(add_up_weights, len(sums))(indptr, edge_ids, weights, sums, chunks=chunks)
    least = min(p, 1.0, q)
    biases = least / p, least, least / q  # Scaled so that the largest is 1.
    walks = np.empty((len(nodes), length), np.int32)
    walks[:, 0] = nodes
    lengths = np.ones(len(nodes), np.int64)
    rows = indptr, successors, ordered, sums
    arguments = *rows, *biases, memory, next_seed(), length, walks, lengths
    runner(extend_walks, walks.size)(*arguments, chunks=_chunks(len(nodes)))
    return walks, lengths


def _spans(csr: CSR, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = csr.indptr.take(nodes)
    return starts, csr.indptr.take(nodes + 1) - starts


def _offsets(available: np.ndarray, fan_out: int) -> tuple[np.ndarray, int]:
    offsets = np.zeros(len(available) + 1, np.int64)
    np.minimum(available, fan_out).cumsum(out=offsets[1:])
    return offsets, as_count(int(offsets[-1]), "The number of sampled edges")


def _chunks(num_nodes: int) -> int:
    return -(-num_nodes // NODES_PER_CHUNK)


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


def shuffle_places(
    seed: np.uint64, degree: int, places: np.ndarray, first: int, count: int
) -> None:
    """The counters start at `degree`, since choosing the edges has used those below."""
    for j in range(1, count):
        a, b = first + j, first + below(seed, degree + j, j + 1)
        places[a], places[b] = places[b], places[a]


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
        if shuffle:
            shuffle_places(own_seed, degrees[i], places, first, count)
    # A loop of its own, so that the CPU can wait for many of these scattered reads at once.
    for j in range(offsets[low], offsets[high]):
        neighbors[j] = indices[places[j]]


@kernel
def count_drawable(
    chunk: int,
    starts: np.ndarray,
    degrees: np.ndarray,
    edge_ids: np.ndarray,
    weights: np.ndarray,
    drawable: np.ndarray,
) -> None:
    for i in range(chunk * NODES_PER_CHUNK, min((chunk + 1) * NODES_PER_CHUNK, len(starts))):
        count = 0
        for place in range(starts[i], starts[i] + degrees[i]):
            count += int(weights[edge_ids[place]] > 0)
        drawable[i] = count


def replace_latest(
    times: np.ndarray, places: np.ndarray, first: int, count: int, time: float, place: int
) -> None:
    """Replace the top of the heap of `count` entries at `first`, whose latest time is on top."""
    parent = 0
    while 2 * parent + 1 < count:
        child = 2 * parent + 1
        if child + 1 < count and times[first + child + 1] > times[first + child]:
            child += 1
        if times[first + child] <= time:
            break
        times[first + parent], places[first + parent] = times[first + child], places[first + child]
        parent = child
    times[first + parent], places[first + parent] = time, place


def choose_by_weight(
    seed: np.uint64,
    start: int,
    degree: int,
    edge_ids: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray,
    first: int,
    count: int,
) -> None:
    """Each edge waits an exponential time, at the rate of its weight. The first `count` are drawn.

    The order in which they arrive is that of drawing one at a time, without replacement.
    """
    times = scales  # A time is needed only until its scale takes its place.
    for j in range(first, first + count):
        times[j], places[j] = math.inf, -1
    undrawn = 0.0  # A sum, since subtracting from the total would lose the small weights.
    for j in range(degree):
        weight, u = np.float64(weights[edge_ids[start + j]]), uniform(seed, j)
        # -log(1 - u) is at least u, so most edges are seen to be late without a logarithm.
        if weight > 0 and u < weight * times[first]:
            time = min(-math.log(1 - u) / weight, 1e308)
            if time < times[first]:
                if places[first] >= 0:
                    undrawn += np.float64(weights[edge_ids[places[first]]])
                replace_latest(times, places, first, count, time, start + j)
                continue
        undrawn += weight
    # Des Raj's estimator: draw j estimates the row's sum as that of the draws before it, plus its
    # own value over its chance. The scales give the mean of these estimates.
    for j in range(count - 1, -1, -1):
        latest = places[first]
        replace_latest(times, places, first, j, times[first + j], places[first + j])
        weight = np.float64(weights[edge_ids[latest]])
        undrawn += weight
        places[first + j], scales[first + j] = latest, (count - 1 - j + undrawn / weight) / count


@kernel
def draw_edges_by_weight(
    chunk: int,
    starts: np.ndarray,
    degrees: np.ndarray,
    edge_ids: np.ndarray,
    weights: np.ndarray,
    drawable: np.ndarray,
    offsets: np.ndarray,
    seed: int,
    shuffle: int,
    places: np.ndarray,
    scales: np.ndarray,
) -> None:
    for i in range(chunk * NODES_PER_CHUNK, min((chunk + 1) * NODES_PER_CHUNK, len(starts))):
        own_seed, start, degree = splitmix(seed, i), starts[i], degrees[i]
        first, count = offsets[i], offsets[i + 1] - offsets[i]
        if count == drawable[i]:
            taken = 0
            for place in range(start, start + degree):
                if taken < count and weights[edge_ids[place]] > 0:
                    places[first + taken], scales[first + taken] = place, 1.0
                    taken += 1
        elif count > 0:
            choose_by_weight(
                own_seed, start, degree, edge_ids, weights, places, scales, first, count
            )
        if shuffle:
            shuffle_places(own_seed, degree, places, first, count)


@kernel
def add_up_weights(
    chunk: int, indptr: np.ndarray, edge_ids: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """The running sum of the weights along each row."""
    for v in range(chunk * NODES_PER_CHUNK, min((chunk + 1) * NODES_PER_CHUNK, len(indptr) - 1)):
        total = np.float64(0)
        for place in range(indptr[v], indptr[v + 1]):
            total += weights[edge_ids[place]]
            sums[place] = total


def first_above(values: np.ndarray, low: int, high: int, value: float) -> int:
    """The first place from `low` on whose value is above `value`, or `high`. They are sorted."""
    while low < high:
        middle = (low + high) // 2
        if values[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


def choose_one(seed: np.uint64, counter: int, sums: np.ndarray, start: int, degree: int) -> int:
    """The place of an edge of the row: by weight, or uniformly if `sums` is empty."""
    if len(sums) == 0:
        return start + below(seed, counter, degree)
    last = start + degree - 1
    return first_above(sums, start, last, uniform(seed, counter) * sums[last])


def step_bias(
    indptr: np.ndarray,
    ordered: np.ndarray,
    walks: np.ndarray,
    earlier: tuple[int, int],
    candidate: int,
    biases: tuple[float, float, float],
) -> float:
    """The bias for going back, to a successor of an earlier node, or further away.

    `earlier` are the places in `walks` of the oldest node that counts, and of the previous one.
    """
    (oldest, previous), (back, near, far) = earlier, biases
    if candidate == walks[previous]:
        return back
    if near != far:
        for place in range(previous, oldest - 1, -1):
            low, high = indptr[walks[place]], indptr[walks[place] + 1]
            after = first_above(ordered, low, high, candidate)
            if after > low and ordered[after - 1] == candidate:
                return near
    return far


def biased_step(
    seed: np.uint64,
    indptr: np.ndarray,
    successors: np.ndarray,
    ordered: np.ndarray,
    sums: np.ndarray,
    walks: np.ndarray,
    earlier: tuple[int, int],
    current: int,
    biases: tuple[float, float, float],
) -> int:
    """A successor of `current`, with a chance in proportion to its weight times its `step_bias`."""
    start, degree = indptr[current], indptr[current + 1] - indptr[current]
    # Draw without the bias and accept by it, which seldom needs more than a few tries.
    for attempt in range(degree):
        candidate = successors[choose_one(seed, 2 * attempt, sums, start, degree)]
        u = uniform(seed, 2 * attempt + 1)
        if u < min(biases) or u < step_bias(indptr, ordered, walks, earlier, candidate, biases):
            return candidate
    # Extreme biases could take for ever that way, so finish with one exact pass.
    total = 0.0
    for j in range(degree):
        chance = step_bias(indptr, ordered, walks, earlier, successors[start + j], biases)
        if len(sums):
            chance *= sums[start + j] - (sums[start + j - 1] if j else 0.0)
        total += chance
        if uniform(seed, 2 * degree + j) * total < chance:
            candidate = successors[start + j]
    return candidate


@kernel
def extend_walks(
    chunk: int,
    indptr: np.ndarray,
    successors: np.ndarray,
    ordered: np.ndarray,
    sums: np.ndarray,
    back: float,
    near: float,
    far: float,
    memory: int,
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
            if degree == 0 or (len(sums) and sums[start + degree - 1] == 0):
                continue
            own_seed = splitmix(seed, place)
            if step == 1 or back == near == far:
                walks[place] = successors[choose_one(own_seed, 0, sums, start, degree)]
            else:
                earlier, biases = (place - min(step, memory + 1), place - 2), (back, near, far)
                walks[place] = biased_step(
                    own_seed, indptr, successors, ordered, sums, walks, earlier, current, biases
                )
            lengths[i] = step + 1
