"""Message passing without the engine: gather a row per edge, then stack each node's rows."""

import numpy as np

import mpgraph as mp


class PlainMessage:
    """`Message`'s reductions on ordinary Tensors. `receiver` is the node that each edge goes to."""

    def __init__(self, receiver):
        self.nodes, self.row = np.unique(receiver, return_inverse=True)
        inboxes = [np.flatnonzero(receiver == node) for node in self.nodes]
        # The inboxes of one size form a table of edge ids, with a row for each node.
        sizes = np.array([len(inbox) for inbox in inboxes], int)
        self.tables = [np.array([x for x in inboxes if len(x) == n]) for n in np.unique(sizes)]
        self.places = np.argsort(np.argsort(sizes, kind="stable"))

    def _each(self, function, value):
        if not len(value):
            return value
        return mp.concat([function(value[table]) for table in self.tables])[self.places]

    def reduce_sum(self, value):
        return self._each(lambda x: x.sum(1), value)

    def reduce_mean(self, value):
        return self._each(lambda x: x.mean(1), value)

    def reduce_max(self, value):
        return self._each(lambda x: x.max(1), value)

    def reduce_min(self, value):
        return self._each(lambda x: x.min(1), value)

    def reduce_var(self, value):
        return self._each(lambda x: np.var(x, 1), value)

    def reduce_std(self, value):
        return self._each(lambda x: np.std(x - x[:, :1], 1), value)

    def reduce_logsumexp(self, value):
        return self._each(lambda x: mp.log(mp.exp(x).sum(1)), value)

    def reduce_softmax(self, value):
        if not len(value):
            return value
        weights = [mp.softmax(value[ids], 1).reshape(-1, *value.shape[1:]) for ids in self.tables]
        return mp.concat(weights)[np.argsort(np.concatenate(self.tables, axis=None))]

    def edge_expand(self, rows):
        return rows[self.row]

    def to_all_nodes(self, rows, num_nodes, fill):
        place = np.full(num_nodes, len(self.nodes))
        place[self.nodes] = np.arange(len(self.nodes))
        return mp.concat([rows, np.full((1, *rows.shape[1:]), fill, rows.dtype)])[place]
