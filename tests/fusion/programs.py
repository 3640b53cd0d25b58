"""Random message-passing programs, as lines of Python, on awkward graphs."""

import math

import numpy as np

import mpgraph as mp
from tests.fusion.plain import PlainMessage

UNARY = [
    *(f"mp.{name}({{}})" for name in ("abs", "sin", "cos", "tanh", "sigmoid", "relu", "gelu")),
    *("mp.silu({})", "mp.softplus({})", "mp.leaky_relu({}, 0.2)", "mp.elu({}, 0.7)", "-{}"),
    *("np.exp({} * 0.3)", "np.expm1({} * 0.1)", "mp.log(abs({}) + 0.5)", "np.log1p({} ** 2)"),
    *("mp.sqrt({} ** 2 + 0.5)", "(abs({}) + 1) ** -1.3", "{} ** 3", "1.5 ** {}", "2 - {}"),
    *("mp.clip({}, -0.4, 0.9)", "mp.dropout({}, 0.3)", "mp.dropout({}, 0.6)", "{} / 3"),
]
BINARY = [
    *["{a} * {b}"] * 5,
    *["{a} + {b}", "{a} - {b}"] * 3,
    *("{a} / ({b} * {b} + 0.5)", "mp.maximum({a}, {b})", "np.minimum({a}, {b})"),
    *("mp.where({a} > {b}, {a}, {b} * 0.5)", "np.where({a} <= 0.1, {b}, 0.25)", "{a} * ({b} < 0)"),
    *("mp.where(({a} >= 0.2) & ~({b} > 0.3), {a}, {b})", "(abs({a}) + 0.5) ** mp.tanh({b})"),
    *("mp.where(({a} < -0.2) | ({b} == 7), {b}, {a})", "mp.leaky_relu({a}, {b})"),
]
NAMED_REDUCERS = ["sum", "sum", "sum", "mean", "max", "min"]
REDUCERS = [*NAMED_REDUCERS, "var", "std", "logsumexp"]
SHORT = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8]
WIDE = [9, 12, 15, 16, 17, 24, 31, 32, 33, 40, 63, 64, 65, 67, 100, 129, 131, 200, 257, 301]
GRAPHS = {"empty": 1, "one": 1, "few": 10, "dense": 10, "hub": 5, "many nodes": 4}  # How often.


def awkward_edges(kind, num_nodes, rng):
    """The last node is isolated; the one before it only sends, and the third last only receives."""
    counts = {"empty": 0, "one": 1, "dense": 20 * num_nodes, "hub": 30, "many nodes": 1500}
    count = counts.get(kind, num_nodes)
    edges = rng.integers(0, num_nodes - 3, (count, 2))  # With duplicates and self-loops.
    edges[1:2, 0], edges[2:3, 1] = num_nodes - 2, num_nodes - 3
    if kind == "hub":
        spokes = rng.integers(0, num_nodes - 3, (2100 + rng.integers(600), 2))
        spokes[:2070, 1], spokes[-2070:, 0] = 0, 1
        edges = np.concatenate([edges, spokes])
    return rng.permutation(edges)


class Program:
    """Line i assigns `t{i}`, which has a row per edge; `ending` makes the result from the last.

    The inputs are named after where they live: `n` on nodes, `e` on edges, `p` captured.
    """

    def __init__(self, random):
        self.random, self.rng = random, np.random.default_rng(random.getrandbits(32))
        [self.kind] = random.choices(list(GRAPHS), list(GRAPHS.values()))
        self.num_nodes = random.randint(4, 11) + 700 * (self.kind == "many nodes")
        self.edges = awkward_edges(self.kind, self.num_nodes, self.rng)
        self.dtype = random.choice([np.float32, np.float64])
        self.end, self.other_end = random.choice([("dst", "src"), ("dst", "src"), ("src", "dst")])
        self.fill = random.choice([0, 0, 0, -2.5])
        self.inputs, self.constants, self.lines = {}, set(), []
        self._scope = self._plain_scope({})  # Each line is run as it is written, for its shape.
        with mp.backend("numpy"):
            value = self._leaf(self._new_shape())
            for _ in range(random.randint(1, 7)):
                value = self._grow(value)
        self.named = random.choice([None, None, "read", *random.sample(NAMED_REDUCERS, 2)])
        self.ending = value if self.named else f"msg.reduce_{random.choice(REDUCERS)}({value})"

    def __repr__(self):
        inputs = [
            f"{k}{list(x.shape)}{'*' * (k not in self.constants)}" for k, x in self.inputs.items()
        ]
        return "\n".join(
            [
                f"# {self.kind} graph, {self.dtype.__name__}, recv at {self.end}, fill {self.fill}",
                f"# inputs (* with a gradient): {', '.join(inputs)}",
                *(f"t{i} = {line}" for i, line in enumerate(self.lines)),
                f"{self.ending}  # then {self.named}",
            ]
        )

    # ---- Writing

    def _new_shape(self):
        random = self.random
        shape = [random.choice(SHORT) for _ in range(random.choice([0, 1, 1, 1, 1, 2, 2, 2, 3]))]
        if shape and random.random() < 0.5:
            shape[random.choice([-1, -1, -1, 0])] = random.choice(WIDE)
        return tuple(shape) if self._fits(shape) else self._new_shape()

    def _fits(self, shape):
        return len(shape) <= 3 and math.prod(shape) <= (140 if len(self.edges) > 1000 else 700)

    def _shape(self, value):
        return self._scope[value].shape[1:]

    def _input(self, letter, shape, scale=1.0):
        alike = [k for k, x in self.inputs.items() if k[0] == letter and x.shape == shape]
        if alike and self.random.random() < 0.4:
            return self.random.choice(alike)
        name = f"{letter}{len(self.inputs)}"
        self.inputs[name] = np.asarray(self.rng.standard_normal(shape) * scale, self.dtype)
        if letter == "n" and self.num_nodes % 2:
            self.inputs[name][-1] = np.nan  # No edge touches this node, so nothing may change.
        if self.random.random() < 0.2:
            self.constants.add(name)
        self._scope = {**self._scope, **self._plain_scope(self.tensors(False))}
        return name

    def _line(self, source):
        name, value = f"t{len(self.lines)}", eval(source, self._scope)
        self._scope[name] = value
        self.lines.append(source)
        largest = np.abs(value.data).max(initial=0)
        return self._line(f"{name} * {4 / largest:.3g}") if largest > 12 else name

    def _leaf(self, shape):
        place = self.random.choice(["src", "src", "src", "dst", "dst", "edge"])
        letter, rows = ("e", len(self.edges)) if place == "edge" else ("n", self.num_nodes)
        return self._line(f"{place}[{self._input(letter, (rows, *shape))!r}]")

    def _edge_value(self, shape):
        """An earlier value of this shape, or a new one."""
        alike = [f"t{i}" for i in range(len(self.lines)) if self._shape(f"t{i}") == shape]
        if alike and self.random.random() < 0.3:
            return self.random.choice(alike)
        value = self._leaf(shape)
        return self._unary(value) if self.random.random() < 0.2 else value

    def _broadcastable(self, shape):
        random = self.random
        if random.random() < 0.5:
            return shape
        other = tuple(random.choice(SHORT) if n == 1 else random.choice([1, n]) for n in shape)
        return other if self._fits(np.broadcast_shapes(other, shape)) else shape

    def _grow(self, value):
        steps = {
            self._unary: 5,
            self._binary: 9,
            self._over_edges: 2,
            self._attend: 2,
            self._reshape: 2,
        }
        if self._shape(value):
            steps |= {
                self._slice: 2,
                self._transpose: 1,
                self._join: 2,
                self._fold: 3,
                self._matmul: 3,
            }
        return self.random.choices(list(steps), list(steps.values()))[0](value)

    def _unary(self, value):
        return self._line(self.random.choice(UNARY).format(value))

    def _binary(self, value):
        random, shape = self.random, self._broadcastable(self._shape(value))
        if random.random() < 0.75:
            other = self._edge_value(shape)
        else:
            rows = random.choice([(), (), (), (1,), (len(self.edges),)])
            other = self._input("p", rows + shape if rows else shape[random.randint(0, 1) :])
        a, b = random.sample([value, other], 2)
        template = random.choice(BINARY)
        return self._line(template.format(a=a, b=b))

    def _softmax(self, value):
        function = self.random.choice(["msg.reduce_softmax"] * 3 + ["softmax_at_other_end"])
        return self._line(f"{function}({value})")

    def _over_edges(self, value):
        if self.random.random() < 0.4:
            return self._softmax(value)
        reduced = f"msg.reduce_{self.random.choice(REDUCERS)}({value})"
        reduced = self.random.choice(["{}", "mp.tanh({})"]).format(reduced)
        expanded = self._line(f"msg.edge_expand({reduced})")
        return self._line(f"{value} {self.random.choice('+-*')} {expanded}")

    def _attend(self, value):
        weight = self._softmax(value)
        if self.random.random() < 0.3:
            weight = self._line(f"mp.dropout({weight}, 0.4)")
        shape = self._broadcastable(self._shape(weight))
        wider = (*self._shape(weight), self.random.choice(SHORT + WIDE))
        if self._fits(wider):
            weight, shape = self._line(f"{weight}[..., None]"), wider
        return self._line(f"{weight} * {self._edge_value(shape)}")

    def _reshape(self, value):
        left, sizes = math.prod(self._shape(value)), []
        for _ in range(self.random.randint(0, 2)):
            sizes.append(self.random.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= sizes[-1]
        sizes += [left] * (left > 1)
        rows = self.random.choice([-1, len(self.edges)])
        return self._line(f"{value}.reshape({[rows, *sizes]})")

    def _slice(self, value):
        def part(n):
            low, high = sorted(self.random.choices(range(n), k=2))
            step = self.random.choice([2, 3])
            return self.random.choice(
                [
                    ":",
                    ":",
                    f"{low}",
                    f"{low}:",
                    f"{low}:{high + 1}",
                    f"{low}::{step}",
                    "::-1",
                    f"{high}::-{step}",
                ]
            )

        parts = [part(n) for n in self._shape(value)]
        if self.random.random() < 0.1:  # An index array, which is not fused.
            parts = ["...", str(self.random.choices(range(self._shape(value)[-1]), k=3))]
            return self._line(f"{value}[{', '.join(parts)}]")
        return self._line(f"{value}[:, {', '.join(parts)}]")

    def _transpose(self, value):
        rank = len(self._shape(value))
        return self._line(
            f"{value}.transpose({[0, *self.random.sample(range(1, rank + 1), rank)]})"
        )

    def _join(self, value):
        random, shape = self.random, self._shape(value)
        if not self._fits((*shape[:-1], 3 * shape[-1])):
            return self._fold(value)
        stacks = len(shape) < 3 and random.random() < 0.3
        axis = random.choice([len(shape) - 1, random.randrange(len(shape) + stacks)])
        parts = [value]
        for _ in range(random.randint(1, 2)):
            length = (
                shape[axis:][:1]
                if stacks
                else (random.choice([shape[axis], random.randint(1, shape[axis])]),)
            )
            parts.append(self._edge_value((*shape[:axis], *length, *shape[axis + 1 :])))
        random.shuffle(parts)
        function = random.choice(
            ["mp.stack", "np.stack"] if stacks else ["mp.concat", "np.concatenate"]
        )
        joined = self._line(f"{function}([{', '.join(parts)}], axis={axis + 1})")
        return self._matmul(joined) if random.random() < 0.4 else joined

    def _fold(self, value):
        random, axes = self.random, range(1, len(self._shape(value)) + 1)
        name = random.choice(["sum", "sum", "sum", "mean", "max", "min", "softmax", "log_softmax"])
        if "softmax" in name:
            return self._line(f"mp.{name}({value}, {random.choice(axes)})")
        axis = random.choice([-1, tuple(random.sample(axes, random.randint(1, len(axes))))])
        return self._line(f"{value}.{name}({axis}, keepdims={random.random() < 0.5})")

    def _matmul(self, value):
        random, (*leading, inner) = self.random, self._shape(value)
        columns = random.choice([(), (1,), (random.choice(SHORT),), (random.choice(WIDE),)])
        columns = columns if self._fits((*leading, *columns)) else (1,)
        if (
            leading
            and columns
            and self._fits((inner, math.prod(leading + list(columns))))
            and random.random() < 0.3
        ):
            return self._line(f"{value} @ {self._edge_value((*leading[:-1], inner, *columns))}")
        product = f"{value} @ {self._input('p', (inner, *columns), inner**-0.5)}"
        bias = f" + {self._input('p', columns)}" if random.random() < 0.4 else ""
        return self._line(product + bias)

    # ---- Running

    def tensors(self, tracked=True, dtype=None):
        return {
            name: mp.Tensor(x.astype(dtype or x.dtype), tracked and name not in self.constants)
            for name, x in self.inputs.items()
        }

    def _plain_scope(self, tensors):
        ids = {"src": self.edges[:, 0], "dst": self.edges[:, 1]}
        gathered = {end: {k: x[ids[end]] for k, x in tensors.items() if k[0] == "n"} for end in ids}
        softmax = PlainMessage(ids[self.other_end]).reduce_softmax
        names = {"msg": PlainMessage(ids[self.end]), "softmax_at_other_end": softmax}
        return {"mp": mp, "np": np, "edge": tensors, **tensors, **gathered, **names}

    def _execute(self, scope, disturb=lambda value: value):
        mp.seed(0)
        for i, line in enumerate(self.lines):
            scope[f"t{i}"] = disturb(eval(line, scope))
        return eval(self.ending, scope)

    def run_plainly(self, tensors, disturb=lambda value: value):
        """On gathered Tensors. `disturb` may change the value of each line."""
        scope = self._plain_scope(tensors)
        out = self._execute(scope, disturb)
        if self.named == "read":
            return out
        if self.named:
            out = getattr(scope["msg"], f"reduce_{self.named}")(out)
        return scope["msg"].to_all_nodes(out, self.num_nodes, self.fill)

    def run(self, tensors):
        """Through `send` and `recv`."""
        graph = mp.Graph(self.edges, self.num_nodes)
        messages = graph.send(
            lambda src, dst, edge: {"src": src, "dst": dst, "edge": edge},
            {k: x for k, x in tensors.items() if k[0] == "n"},
            edge_feat={k: x for k, x in tensors.items() if k[0] == "e"},
        )

        def softmax_at_other_end(value):
            return graph.recv(value, "softmax", recv_mode=self.other_end)

        def reducer(msg):
            names = {"msg": msg, "softmax_at_other_end": softmax_at_other_end}
            return (self._execute({"mp": mp, "np": np, **tensors, **msg, **names}),)

        [out] = graph.recv(messages, reducer, recv_mode=self.end, fill=self.fill)
        if self.named in (None, "read"):
            return out
        return graph.recv(out, self.named, recv_mode=self.end, fill=self.fill)
