import multiprocessing
import os

import numpy as np
import pytest

import mpgraph as mp

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning"),
]
GRAPH = mp.Graph(np.random.default_rng(0).integers(100, size=(2000, 2)))


def walk():
    return tuple(mp.sampling.random_walk(GRAPH, [0], 12)[0])


def in_child(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    child.join()
    assert child.exitcode == 0
    return receiver.recv()


def family(seed):
    """The walks of two children, of a child of each, and of the parent."""
    mp.seed(seed)
    first, second = (in_child(lambda: [walk(), in_child(walk)]) for _ in range(2))
    return [*first, *second, walk()]


def test_each_fork_has_a_stream_that_the_seed_decides():
    walks = family(1)
    assert len({*walks, *family(2)}) == 10
    assert family(1) == walks


def test_a_fork_leaves_the_parents_stream_alone_and_a_child_can_seed_its_own():
    def seeded_walk():
        mp.seed(1)
        return walk()

    assert family(1)[-1] == seeded_walk() == in_child(seeded_walk)
