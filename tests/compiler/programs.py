"""Random message-passing programs, as lines of Python, on awkward graphs.

Every choice is a Hypothesis draw, and the first option is the plainest, so a failure shrinks.
"""

import math

import numpy as np
from hypothesis import strategies as st

import mpgraph as mp
from tests.compiler.plain import PlainMessage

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
# What may follow a product, and still lets it move behind a sum. `c` has one number for each row.
AFFINE = [
    *("{x}", "{x} + {b}", "{b} + {x}", "{x} - {b}", "{b} - {x}"),
    *("{x} / 2", "-({x} + {b})", "{c} * {x}", "({x} - {b}) * {c}"),
]
# Operations on node rows, before the messages are sent or after they are reduced.
ON_NODES = [
    *("mp.relu({x} + {b})", "mp.tanh({x}) * {b}", "mp.dropout(mp.silu({x}), 0.2) + {x}"),
    *("{x} - {x}.mean(0)", "another_round({x}, 'mean')", "another_round(mp.sin({x}), 'max')"),
    *("{x} @ {W}", "mp.gelu({x} @ {W} + {b})", "checkpoint(lambda: mp.tanh({x} @ {W}) * {x})"),
]


def _add_logs(a, b):
    top = np.maximum(a[0], b[0])
    return top, a[1] * np.exp(a[0] - top) + b[1] * np.exp(b[0] - top)


OWN_REDUCERS = {
    "length": mp.Reducer(
        start=0.0,
        combine=lambda a, b: a + b,
        grad=lambda g, out, x: g * x / out,
        lift=lambda x: x * x,
        finish=lambda squares: mp.sqrt(1 + squares),
    ),
    "smooth_max": mp.Reducer(
        start=(-1e30, 0.0),
        combine=_add_logs,
        grad=lambda g, out, x: g * np.exp(x - out),
        lift=lambda x: (x, 1.0),
        finish=lambda state: state[0] + mp.log(state[1]),
    ),
}
NAMED_REDUCERS = ["sum", "sum", "sum", "mean", "mean", "max", "min"]
REDUCERS = [*NAMED_REDUCERS, "var", "std", "logsumexp", "prod", *OWN_REDUCERS]
SHORT = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8]
WIDE = [9, 12, 15, 16, 17, 24, 31, 32, 33, 40, 63, 64, 65, 67, 100, 129, 131, 200, 257, 301]
PAST_NARROW = [9, 10, 12, 16]  # Narrower products are spelled out, and no other rule sees them.
GRAPHS = {"few": 10, "dense": 10, "one": 1, "empty": 1, "hub": 4, "many nodes": 4}  # How often.


def awkward_edges(kind, num_nodes, rng):
    """The last node is isolated; the one before it only sends, and the third last only receives."""
    counts = {"empty": 0, "one": 1, "dense": 20 * num_nodes, "hub": 30, "many nodes": 1500}
    count = counts.get(kind, num_nodes)
    edges = rng.integers(0, num_nodes - 3, (count, 2))  # With duplicates and self-loops.
    edges[1:2, 0], edges[2:3, 1] = num_nodes - 2, num_nodes - 3
    if kind == "hub":
        spokes = rng.integers(0, num_nodes - 3, (4200 + rng.integers(600), 2))
        spokes[:4170, 1], spokes[-4170:, 0] = 0, 1
        edges = np.concatenate([edges, spokes])
    return rng.permutation(edges)


class Reference(PlainMessage):
    """With the reducers that have no method of their own."""

    def reduce(self, value, how):
        if how is OWN_REDUCERS["length"]:
            return mp.sqrt(1 + self.reduce_sum(value * value))
        if how is OWN_REDUCERS["smooth_max"]:
            return self.reduce_logsumexp(value)
        if how == "prod":
            return self._each(_product_along_axis_1, value)
        return getattr(self, f"reduce_{how}")(value)


def _product_along_axis_1(x):
    while half := x.shape[1] // 2:
        x = mp.concat([x[:, :half] * x[:, half : 2 * half], x[:, 2 * half :]], 1)
    return x[:, 0]


class Choices:
    """Draws from Hypothesis, under the names that `random` has for them."""

    def __init__(self, draw):
        self.draw = draw

    def choice(self, options):
        return options[self.draw(st.sampled_from(range(len(options))))]

    def weighted(self, weights):
        return self.choice([option for option, count in weights.items() for _ in range(count)])

    def randint(self, low, high):
        return self.choice(range(low, high + 1))

    def chance(self, probability):
        """It shrinks to False."""
        return self.randint(1, 20) > 20 * (1 - probability)

    def shuffled(self, options):
        return self.draw(st.permutations(options))


@st.composite
def programs(draw):
    with mp.backend("numpy"):
        return Program(Choices(draw))


class Program:
    """One round of message passing, with work on node rows `before` and `after` it.

    Line i assigns `t{i}`, which has a row per edge; `ending` makes the result from the last. The
    inputs are named after where they live: `n` on nodes, `e` on edges, `p` captured.
    """

    def __init__(self, random):
        self.random, self.seed = random, random.randint(0, 999)
        self.rng = np.random.default_rng(self.seed)
        self.kind = random.weighted(GRAPHS)
        self.num_nodes = random.randint(4, 11) + 700 * (self.kind == "many nodes")
        self.edges = awkward_edges(self.kind, self.num_nodes, self.rng)
        self.dtype = random.choice([np.float64, np.float32])
        self.end, self.other_end = random.choice([("dst", "src"), ("dst", "src"), ("src", "dst")])
        self.fill = random.choice([0, 0, 0, -2.5])
        self.is_checkpointed = random.chance(0.15)
        self.inputs, self.constants, self.before, self.lines, self.after = {}, set(), {}, [], []
        self._inboxes = {"src": Reference(self.edges[:, 0]), "dst": Reference(self.edges[:, 1])}

        mp.seed(0)  # Each line is run as it is written, for its shape and size.
        self._scope = self._plain_scope({})
        value = self._leaf(self._new_shape())
        while len(self.lines) < 24:
            value = self._grow(value)
            if not random.chance(0.7):
                break
        if random.chance(0.2):  # Only a last layer can move behind the reduction.
            value = self._edge_layer(value)
        self.named = random.choice([None, None, "read", *NAMED_REDUCERS[2:]])
        self.ending = value if self.named else self._reduction(value)
        while len(self.after) < 3 and random.chance(0.3):
            self.after.append(self._on_nodes("out", self._shape(value)))

    def __repr__(self):
        inputs = [
            f"{k}{list(x.shape)}{'*' * (k not in self.constants)}" for k, x in self.inputs.items()
        ]
        return "\n".join(
            [
                f"# {self.kind} graph of {self.num_nodes} nodes, seed {self.seed}, "
                f"{self.dtype.__name__}, recv at {self.end}, fill {self.fill}"
                + ", all in a checkpoint"
                * self.is_checkpointed,
                f"# inputs (* with a gradient): {', '.join(inputs)}",
                *(f"{name} = {line}" for name, line in self.before.items()),
                *(f"t{i} = {line}" for i, line in enumerate(self.lines)),
                f"out = {self.ending}  # then {self.named}",
                *(f"out = {line}" for line in self.after),
            ]
        )

    # ---- Writing

    def _new_shape(self):
        random = self.random
        shape = [random.choice(SHORT) for _ in range(random.choice([0, 1, 1, 1, 1, 2, 2, 2, 3]))]
        if shape and random.chance(0.5):
            shape[random.choice([-1, -1, -1, 0])] = random.choice(WIDE)
        return tuple(shape) if self._fits(shape) else self._new_shape()

    def _fits(self, shape):
        return len(shape) <= 3 and math.prod(shape) <= (140 if len(self.edges) > 1000 else 700)

    def _shape(self, value):
        return self._scope[value].shape[1:]

    def _input(self, letter, shape, scale=1.0):
        alike = [k for k, x in self.inputs.items() if k[0] == letter and x.shape == shape]
        if alike and self.random.chance(0.4):
            return self.random.choice(alike)
        name = f"{letter}{len(self.inputs)}"
        self.inputs[name] = np.asarray(self.rng.standard_normal(shape) * scale, self.dtype)
        if self.random.chance(0.2):
            self.constants.add(name)
        if letter == "n" and self.random.chance(0.2):
            self.before[name] = self._on_nodes(name, shape[1:])
        elif letter == "n" and self.num_nodes % 2:
            self.inputs[name][-1] = np.nan  # No edge touches this node, so nothing may change.
        self._scope = {**self._scope, **self._plain_scope(self.tensors(False))}
        return name

    def _on_nodes(self, name, shape):
        """An expression in `name`, of the same shape."""
        # A result that is read has a row per edge, and cannot be sent.
        can_send = name != "out" or self.named != "read"
        template = self.random.choice(
            [x for x in ON_NODES if (shape or "{W}" not in x) and (can_send or "round" not in x)]
        )
        bias = "{b}" in template and self._input("p", shape)
        weight = "{W}" in template and self._input("p", shape[-1:] * 2, shape[-1] ** -0.5)
        return template.format(x=name, b=bias, W=weight)

    def _line(self, source):
        if self.random.chance(0.05):
            source = f"checkpoint(lambda: {source})"
        name, value = f"t{len(self.lines)}", eval(source, self._scope)
        self._scope[name] = value
        self.lines.append(source)
        largest = np.abs(value.data).max(initial=0)
        return self._line(f"{name} * {4 / largest:.3g}") if largest > 12 else name

    def _leaf(self, shape, place=None):
        place = place or self.random.choice(["src", "src", "src", "dst", "dst", "edge"])
        letter, rows = ("e", len(self.edges)) if place == "edge" else ("n", self.num_nodes)
        return self._line(f"{place}[{self._input(letter, (rows, *shape))!r}]")

    def _edge_value(self, shape):
        """An earlier value of this shape, or a new one."""
        alike = [f"t{i}" for i in range(len(self.lines)) if self._shape(f"t{i}") == shape]
        if alike and self.random.chance(0.3):
            return self.random.choice(alike)
        value = self._leaf(shape)
        return self._unary(value) if self.random.chance(0.2) else value

    def _broadcastable(self, shape):
        random = self.random
        if random.chance(0.5):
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
            self._edge_layer: 4,
        }
        if self._shape(value):
            steps |= {
                self._slice: 2,
                self._transpose: 1,
                self._join: 2,
                self._fold: 3,
                self._matmul: 3,
            }
        return self.random.weighted(steps)(value)

    def _unary(self, value):
        return self._line(self.random.choice(UNARY).format(value))

    def _binary(self, value):
        random, shape = self.random, self._broadcastable(self._shape(value))
        if random.chance(0.75):
            other = self._edge_value(shape)
        else:
            rows = random.choice([(), (), (), (1,), (len(self.edges),)])
            other = self._input("p", rows + shape if rows else shape[random.randint(0, 1) :])
        a, b = random.shuffled([value, other])
        template = random.choice(BINARY)
        return self._line(template.format(a=a, b=b))

    def _softmax(self, value):
        function = self.random.choice(["msg.reduce_softmax"] * 3 + ["softmax_at_other_end"])
        return self._line(f"{function}({value})")

    def _reduction(self, value):
        how = self.random.choice(REDUCERS)
        if how in OWN_REDUCERS:
            return f"msg.reduce({value}, {how})"
        if how != "prod":
            return f"msg.reduce_{how}({value})"
        # The longer an inbox is, the nearer to 1 its factors must stay.
        longest = np.bincount(self._inboxes[self.end].row).max(initial=1)
        factor = self._line(f"1 + mp.tanh({value}) * {min(0.9, 3 / longest):.3g}")
        zeros = self.random.choice(["", f" * ({value} > -1)"])
        return f"msg.reduce({factor}{zeros}, 'prod')"

    def _over_edges(self, value):
        if self.random.chance(0.4):
            return self._softmax(value)
        reduced = self.random.choice(["{}", "mp.tanh({})"]).format(self._reduction(value))
        expanded = self._line(f"msg.edge_expand({reduced})")
        return self._line(f"{value} {self.random.choice('+-*')} {expanded}")

    def _attend(self, value):
        weight = self._softmax(value)
        if self.random.chance(0.3):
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
            low, high = sorted(self.random.randint(0, n - 1) for _ in range(2))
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
        if self.random.chance(0.1):  # An index array, which is not fused.
            picks = [self.random.randint(0, self._shape(value)[-1] - 1) for _ in range(3)]
            return self._line(f"{value}[..., {picks}]")
        return self._line(f"{value}[:, {', '.join(parts)}]")

    def _transpose(self, value):
        rank = len(self._shape(value))
        return self._line(f"{value}.transpose({[0, *self.random.shuffled(range(1, rank + 1))]})")

    def _join(self, value):
        random, shape = self.random, self._shape(value)
        if not self._fits((*shape[:-1], 3 * shape[-1])):
            return self._fold(value)
        stacks = len(shape) < 3 and random.chance(0.3)
        axis = random.choice([len(shape) - 1, random.randint(0, len(shape) + stacks - 1)])
        parts = [value]
        for _ in range(random.randint(1, 2)):
            length = (
                shape[axis:][:1]
                if stacks
                else (random.choice([shape[axis], random.randint(1, shape[axis])]),)
            )
            parts.append(self._edge_value((*shape[:axis], *length, *shape[axis + 1 :])))
        parts = random.shuffled(parts)
        function = random.choice(
            ["mp.stack", "np.stack"] if stacks else ["mp.concat", "np.concatenate"]
        )
        joined = self._line(f"{function}([{', '.join(parts)}], axis={axis + 1})")
        return self._matmul(joined) if random.chance(0.4) else joined

    def _fold(self, value):
        random, axes = self.random, range(1, len(self._shape(value)) + 1)
        name = random.choice(["sum", "sum", "sum", "mean", "max", "min", "softmax", "log_softmax"])
        if "softmax" in name:
            return self._line(f"mp.{name}({value}, {random.choice(axes)})")
        axis = random.choice([-1, tuple(random.shuffled(axes)[: random.randint(1, len(axes))])])
        return self._line(f"{value}.{name}({axis}, keepdims={random.chance(0.5)})")

    def _matmul(self, value):
        random, (*leading, inner) = self.random, self._shape(value)
        columns = random.choice([(), (1,), (random.choice(SHORT),), (random.choice(WIDE),)])
        columns = columns if self._fits((*leading, *columns)) else (1,)
        if (
            leading
            and columns
            and self._fits((inner, math.prod(leading + list(columns))))
            and random.chance(0.3)
        ):
            return self._line(f"{value} @ {self._edge_value((*leading[:-1], inner, *columns))}")
        product = f"{value} @ {self._input('p', (inner, *columns), inner**-0.5)}"
        bias = f" + {self._input('p', columns)}" if random.chance(0.4) else ""
        return self._line(product + bias)

    def _edge_layer(self, value):
        """A product of values from both ends, which several rules compete to move."""
        random, shape = self.random, self._shape(value)
        if len(shape) != 1 or shape[0] < PAST_NARROW[0] or not self._fits((3 * shape[0],)):
            flat = self._line(f"{value}.reshape({len(self.edges)}, {math.prod(shape)})")
            shape = (random.choice(PAST_NARROW),)
            inner = self._shape(flat)[0]
            value = self._line(f"{flat} @ {self._input('p', (inner, *shape), inner**-0.5)}")
        ends = {"u": self._leaf(shape, "src"), "v": self._leaf(shape, "dst"), "x": value}
        operand = random.choice(
            [
                "{u} * {v} + {x}",
                "mp.concat([{u}, {v}, {x}], -1)",
                "mp.concat([{x}, {u} - {v}, {u} * {v}], -1)",
                "{x} + {u} - {v}",
            ]
        )
        operand = self._line(operand.format(**ends))
        [inner], columns = self._shape(operand), (random.choice([3, *PAST_NARROW]),)
        product = self._line(f"{operand} @ {self._input('p', (inner, *columns), inner**-0.5)}")
        template = random.choice(AFFINE)
        bias = "{b}" in template and self._input("p", columns)
        factor = "{c}" in template and self._edge_value((1,))
        return self._line(template.format(x=product, b=bias, c=factor))

    # ---- Running

    def tensors(self, tracked=True, dtype=None):
        return {
            name: mp.Tensor(x.astype(dtype or x.dtype), tracked and name not in self.constants)
            for name, x in self.inputs.items()
        }

    def _node_scope(self, tensors, disturb=lambda value: value, **functions):
        """The inputs, once the work before the round is done."""
        scope = {"mp": mp, "np": np, **OWN_REDUCERS, **tensors, **functions}
        for name, line in self.before.items():
            scope[name] = disturb(eval(line, scope))
        return scope

    def _plain_scope(self, tensors, disturb=lambda value: value):
        def another_round(x, how):
            inbox = self._inboxes["dst"]
            return inbox.to_all_nodes(inbox.reduce(x[self.edges[:, 0]], how), self.num_nodes, 0)

        scope = self._node_scope(
            tensors, disturb, another_round=another_round, checkpoint=lambda function: function()
        )
        for end, ids in zip(("src", "dst"), self.edges.T):
            scope[end] = {name: scope[name][ids] for name in tensors if name[0] == "n"}
        softmax = self._inboxes[self.other_end].reduce_softmax
        return scope | {
            "edge": tensors,
            "msg": self._inboxes[self.end],
            "softmax_at_other_end": softmax,
        }

    def _on_edges(self, scope, disturb=lambda value: value):
        for i, line in enumerate(self.lines):
            scope[f"t{i}"] = disturb(eval(line, scope))
        return eval(self.ending, scope)

    def _finished(self, out, scope, disturb=lambda value: value):
        for line in self.after:
            out = eval(line, scope | {"out": disturb(out)})
        return out

    def run_plainly(self, tensors, disturb=lambda value: value):
        """On gathered Tensors. `disturb` may change the value of each line."""
        mp.seed(0)
        scope = self._plain_scope(tensors, disturb)
        out = self._on_edges(scope, disturb)
        if self.named != "read":
            out = scope["msg"].reduce(out, self.named) if self.named else out
            out = scope["msg"].to_all_nodes(out, self.num_nodes, self.fill)
        return self._finished(out, scope, disturb)

    def run(self, tensors):
        """Through `send` and `recv`."""
        mp.seed(0)
        return mp.checkpoint(self._run, tensors) if self.is_checkpointed else self._run(tensors)

    def _run(self, tensors):
        graph = mp.Graph(self.edges, self.num_nodes)
        scope = self._node_scope(
            tensors,
            another_round=graph.send_recv,
            checkpoint=mp.checkpoint,
            softmax_at_other_end=lambda x: graph.recv(x, "softmax", recv_mode=self.other_end),
        )
        messages = graph.send(
            lambda src, dst, edge: {"src": src, "dst": dst, "edge": edge},
            {name: scope[name] for name in tensors if name[0] == "n"},
            edge_feat={name: scope[name] for name in tensors if name[0] == "e"},
        )

        def reducer(msg):
            return (self._on_edges({**scope, **msg, "msg": msg}),)

        [out] = graph.recv(messages, reducer, recv_mode=self.end, fill=self.fill)
        if self.named not in (None, "read"):
            out = graph.recv(out, self.named, recv_mode=self.end, fill=self.fill)
        return self._finished(out, scope)
