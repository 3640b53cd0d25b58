"""Message passing without the engine: gather a row per edge, then loop over the nodes."""

import numpy as np

import mpgraph as mp


class PlainMessage:
    """`Message`'s reductions on ordinary Tensors. `receiver` is the node that each edge goes to."""

    def __init__(self, receiver):
        self.nodes, self.row = np.unique(receiver, return_inverse=True)
        self.inboxes = [np.flatnonzero(receiver == node) for node in self.nodes]

    def _each(self, function, value):
        return mp.stack([function(value[ids]) for ids in self.inboxes]) if len(value) else value

    def reduce_sum(self, value):
        return self._each(lambda x: x.sum(0), value)

    def reduce_mean(self, value):
        return self._each(lambda x: x.mean(0), value)

    def reduce_max(self, value):
        return self._each(lambda x: x.max(0), value)

    def reduce_min(self, value):
        return self._each(lambda x: x.min(0), value)

    def reduce_var(self, value):
        return self._each(lambda x: np.var(x, 0), value)

    def reduce_std(self, value):
        return self._each(lambda x: np.std(x - x[0], 0), value)

    def reduce_logsumexp(self, value):
        return self._each(lambda x: mp.log(mp.exp(x).sum(0)), value)

    def reduce_softmax(self, value):
        if not len(value):
            return value
        weights = mp.concat([mp.softmax(value[ids], 0) for ids in self.inboxes])
        return weights[np.argsort(np.concatenate(self.inboxes))]

    def edge_expand(self, rows):
        return rows[self.row]

    def to_all_nodes(self, rows, num_nodes, fill):
        place = np.full(num_nodes, len(self.nodes))
        place[self.nodes] = np.arange(len(self.nodes))
        return mp.concat([rows, np.full((1, *rows.shape[1:]), fill, rows.dtype)])[place]
