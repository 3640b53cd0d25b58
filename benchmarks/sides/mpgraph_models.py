"""The models as a user of mpgraph writes them from the papers, with whole networks in messages."""

import math
from functools import partial
from typing import Any

import mpgraph as mp
from benchmarks.models import CUTOFF, EPSILON, FREQUENCIES, GAUSSIANS, Arrays, Net

Block = dict[str, mp.nn.Module]


def shifted_softplus(x: Any) -> Any:
    return mp.softplus(x) - math.log(2)


ACTIVATIONS = {"relu": mp.relu, "silu": mp.silu, "shifted_softplus": shifted_softplus}


def network(net: Net, weights: list[Arrays]) -> mp.nn.Sequential:
    steps: list[Any] = []
    for state in weights:
        if state["weight"].ndim == 1:
            layer = mp.nn.LayerNorm(len(state["weight"]))
        else:
            layer = mp.nn.Linear(*state["weight"].shape, bias="bias" in state)
            if steps:
                steps.append(ACTIVATIONS[net.activation])
        layer.load_state_dict(state)
        steps.append(layer)
    return mp.nn.Sequential(*steps)


def length(x: Any) -> Any:
    return mp.sqrt((x * x).sum(axis=1, keepdims=True) + EPSILON)


def envelope(distance: Any) -> Any:
    return 0.5 * (mp.cos(distance * (math.pi / CUTOFF)) + 1)


def thirds(x: Any) -> list[Any]:
    width = x.shape[1] // 3
    return [x[:, i * width : (i + 1) * width] for i in range(3)]


def energy(g: mp.Graph, block: Block, x: Any) -> Any:
    return mp.nn.functional.graph_pool(g, block["readout"](x), "sum")


def meshgraphnet(g: mp.Graph, blocks: list[Block], x: Any, e: Any) -> Any:
    """Pfaff et al. 2021."""

    def message(block: Block, src: Any, dst: Any, edge: Any) -> Any:
        return edge["e"] + block["edge"](mp.concat([src["x"], dst["x"], edge["e"]], axis=1))

    for block in blocks:
        e = g.send(partial(message, block), {"x": x}, edge_feat={"e": e})
        x = x + block["node"](mp.concat([x, g.recv(e, "sum")], axis=1))
    return x


def egnn(g: mp.Graph, blocks: list[Block], x: Any, position: Any) -> Any:
    """Satorras, Hoogeboom and Welling 2021."""

    def message(block: Block, src: Any, dst: Any, edge: Any) -> Any:
        gap = dst["position"] - src["position"]
        square = (gap * gap).sum(axis=1, keepdims=True)
        m = mp.silu(block["edge"](mp.concat([src["x"], dst["x"], square], axis=1)))
        return {"m": m, "move": gap * block["pull"](m)}

    def means(msg: Any) -> Any:
        return msg.reduce_mean(msg["m"]), msg.reduce_mean(msg["move"])

    for block in blocks:
        m, move = g.recv(g.send(partial(message, block), {"x": x, "position": position}), means)
        x = x + block["node"](mp.concat([x, m], axis=1))
        position = position + move
    return mp.concat([x, position], axis=1)


def schnet(g: mp.Graph, blocks: list[Block], x: Any, position: Any) -> Any:
    """Schütt et al. 2017."""

    def message(block: Block, src: Any, dst: Any, edge: Any) -> Any:
        distance = length(dst["position"] - src["position"])
        gaussians = mp.exp(-10 * (distance - GAUSSIANS) ** 2)
        return src["x"] * block["filter"](gaussians) * envelope(distance)

    for block in blocks[:-1]:
        msgs = g.send(partial(message, block), {"x": block["before"](x), "position": position})
        x = x + block["after"](g.recv(msgs, "sum"))
    return energy(g, blocks[-1], x)


def painn(g: mp.Graph, blocks: list[Block], x: Any, position: Any, vectors: Any) -> Any:
    """Schütt, Unke and Gastegger 2021. vectors: (N, 3, F)."""

    def message(block: Block, src: Any, dst: Any, edge: Any) -> Any:
        gap = dst["position"] - src["position"]
        distance = length(gap)
        weight = block["filter"](mp.sin(distance * FREQUENCIES) / distance) * envelope(distance)
        scalar, keep, along = thirds(block["before"](src["x"]) * weight)
        vector = src["vectors"] * keep[:, None] + (gap / distance)[:, :, None] * along[:, None]
        return {"scalar": scalar, "vector": vector}

    def sums(msg: Any) -> Any:
        return msg.reduce_sum(msg["scalar"]), msg.reduce_sum(msg["vector"])

    width = x.shape[1]
    for block in blocks[:-1]:
        nodes = {"x": x, "position": position, "vectors": vectors}
        scalar, vector = g.recv(g.send(partial(message, block), nodes), sums)
        x, vectors = x + scalar, vectors + vector
        mixed = block["mix"](vectors)
        u, v = mixed[:, :, :width], mixed[:, :, width:]
        shift, scale, gate = thirds(block["after"](mp.concat([x, length(v)[:, 0]], axis=1)))
        x, vectors = x + shift + scale * (u * v).sum(axis=1), vectors + gate[:, None] * u
    return energy(g, blocks[-1], x)


def cgcnn(g: mp.Graph, blocks: list[Block], x: Any, e: Any) -> Any:
    """Xie and Grossman 2018, with a mean in place of the sum and its batch norm."""

    def message(block: Block, src: Any, dst: Any, edge: Any) -> Any:
        z = mp.concat([src["x"], dst["x"], edge["e"]], axis=1)
        return mp.sigmoid(block["gate"](z)) * mp.softplus(block["core"](z))

    for block in blocks:
        msgs = g.send(partial(message, block), {"x": x}, edge_feat={"e": e})
        x = mp.softplus(x + g.recv(msgs, "mean"))
    return x


def gatednet(g: mp.Graph, blocks: list[Block], x: Any, e: Any) -> Any:
    """The GatedGCN with edge states of Dwivedi et al. 2020, without its batch norm."""

    def message(block: Block, src: Any, dst: Any, edge: Any) -> Any:
        score = block["gate"](mp.concat([src["x"], dst["x"], edge["e"]], axis=1))
        state = edge["e"] + mp.relu(score)
        return {"gate": mp.sigmoid(score), "value": block["value"](src["x"]), "e": state}

    def gated_mean(msg: Any) -> Any:
        return msg.reduce_sum(msg["gate"] * msg["value"]) / (msg.reduce_sum(msg["gate"]) + EPSILON)

    for block in blocks:
        msgs = g.send(partial(message, block), {"x": x}, edge_feat={"e": e})
        x, e = x + mp.relu(block["own"](x) + g.recv(msgs, gated_mean)), msgs["e"]
    return x


def rgcn(g: mp.Graph, kind: Any, x: Any, w: Any) -> Any:
    """Schlichtkrull et al. 2018. w: (types, F, F)."""

    def message(src: Any, dst: Any, edge: Any) -> Any:
        return (src["x"][:, None, :] @ w[edge["kind"]])[:, 0]

    return g.recv(g.send(message, {"x": x}, edge_feat={"kind": kind}), "mean")


MODELS = {f.__name__: f for f in (meshgraphnet, egnn, schnet, painn, cgcnn, gatednet)}
