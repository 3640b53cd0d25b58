"""Learn how heat spreads over a mesh with a MeshGraphNet (Pfaff et al. 2021), and roll it out.

The network learns single steps of a finite-element solver. Then it runs on its own output, on a
mesh that it has not seen, which is larger and has a hole.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm
from scipy.spatial import Delaunay
from tqdm import trange

import mpgraph as mp
from mpgraph import nn
from mpgraph.utils.data import Dataloader

TIME_STEP, ROLLOUT = 0.1, 40
WIDTH, ROUNDS, EPOCHS = 32, 2, 15
# The typical size of a rate, and of a difference between neighbours. Networks learn best near 1.
SCALE = 0.15


def make_mesh(rng: np.random.Generator, side: int, hole: float) -> tuple[np.ndarray, np.ndarray]:
    """The points and triangles of a square plate, without those within `hole` of its centre."""
    grid = np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2
    is_inner = abs(grid) < grid.max()
    points = grid + is_inner * rng.uniform(-0.25, 0.25, grid.shape)
    triangles = Delaunay(points).simplices
    triangles = triangles[np.linalg.norm(points[triangles].mean(axis=1), axis=1) >= hole]
    used, triangles = np.unique(triangles, return_inverse=True)
    return points[used], triangles


def solve(rng: np.random.Generator, points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The temperatures [ROLLOUT + 1, N, 1] of an insulated plate with random hot and cold spots."""
    # Linear finite elements: masses * dT/dt = -stiffness @ T, which `step` solves exactly.
    sides = points[np.roll(triangles, 1, axis=1)] - points[np.roll(triangles, 2, axis=1)]
    areas = abs(np.linalg.det(sides[:, :2])) / 2
    masses = np.bincount(triangles.ravel(), np.repeat(areas / 3, 3))
    stiffness = np.zeros((len(points), len(points)))
    entries = sides @ sides.transpose(0, 2, 1) / (4 * areas[:, None, None])
    np.add.at(stiffness, (triangles[:, :, None], triangles[:, None, :]), entries)
    step = expm(-TIME_STEP * stiffness / masses[:, None])

    spots = rng.choice(points, len(points) // 25)
    bumps = np.exp(-((points[:, None] - spots) ** 2).sum(axis=2) / 6)
    frames = [bumps @ rng.standard_normal((len(spots), 1))]
    for _ in range(ROLLOUT):
        frames.append(step @ frames[-1])
    return np.array(frames, np.float32)


def to_graph(points: np.ndarray, triangles: np.ndarray, **node_feat: np.ndarray) -> mp.Graph:
    """An edge each way along each side of a triangle, which knows its vector and its length."""
    sides = triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    edges = np.unique(np.vstack([sides, sides[:, ::-1]]), axis=0)
    vectors = points[edges[:, 0]] - points[edges[:, 1]]
    shape = np.c_[vectors, np.linalg.norm(vectors, axis=1)].astype(np.float32)
    return mp.Graph(edges, node_feat=node_feat, edge_feat={"shape": shape})


def block(inputs: int) -> nn.Module:
    return nn.Sequential(nn.MLP([inputs, WIDTH, WIDTH], activation="silu"), nn.LayerNorm(WIDTH))


class Round(nn.Module):
    """e[u->v] += mlp([e[u->v], h[u], h[v]]), then h[v] += mlp([h[v], sum over u->v of e[u->v]])."""

    def __init__(self) -> None:
        self.edge_mlp, self.node_mlp = block(3 * WIDTH), block(2 * WIDTH)

    def message(self, src: Any, dst: Any, edge: Any) -> mp.Tensor:
        return edge + self.edge_mlp(mp.concat([edge, src, dst], axis=1))

    def forward(self, mesh: mp.Graph, h: mp.Tensor, e: mp.Tensor) -> tuple[mp.Tensor, mp.Tensor]:
        e = mesh.send(self.message, h, edge_feat=e)
        return h + self.node_mlp(mp.concat([h, mesh.recv(e, "sum")], axis=1)), e


class MeshGraphNet(nn.Module):
    """Encode, process, decode: from each node's temperature to how fast it changes."""

    def __init__(self) -> None:
        self.node_encoder, self.edge_encoder = block(1), block(4)
        self.rounds = [Round() for _ in range(ROUNDS)]
        self.decoder = nn.MLP([WIDTH, WIDTH, 1], activation="silu")

    def encode_edge(self, src: Any, dst: Any, edge: Any) -> mp.Tensor:
        return self.edge_encoder(mp.concat([edge["shape"], (src - dst) / SCALE], axis=1))

    def forward(self, mesh: mp.Graph, temperature: np.ndarray) -> mp.Tensor:
        h, e = self.node_encoder(temperature), mesh.send(self.encode_edge, temperature)
        for layer in self.rounds:
            h, e = layer(mesh, h, e)
        return SCALE * self.decoder(h)


def make_examples(rng: np.random.Generator) -> list[mp.Graph]:
    """Snapshots of small plates: the temperature at each node, and its rate of change."""
    examples = []
    for _ in range(50):
        points, triangles = make_mesh(rng, side=10, hole=rng.choice([0, 2]))
        frames = solve(rng, points, triangles)
        rates = np.diff(frames, axis=0) / TIME_STEP
        for t in (0, 2, 5, 10, 20, 30):
            examples.append(to_graph(points, triangles, temperature=frames[t], rate=rates[t]))
    return examples


def train(model: MeshGraphNet, examples: list[mp.Graph]) -> None:
    loader = Dataloader(examples, 4, shuffle=True, collate_fn=mp.Graph.batch)
    optimizer = mp.optim.Adam(model.parameters(), lr=0.003)
    scheduler = mp.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in (bar := trange(EPOCHS, desc="training")):
        for batch in loader:
            rate = model(batch, batch.node_feat["temperature"])
            loss = nn.functional.mse_loss(rate, batch.node_feat["rate"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        bar.set_postfix(loss=f"{loss.item():.1e}", refresh=False)


def roll_out(model: MeshGraphNet, mesh: mp.Graph, start: np.ndarray) -> np.ndarray:
    frames = [start]
    with mp.no_grad():
        for _ in range(ROLLOUT):
            frames.append(frames[-1] + TIME_STEP * model(mesh, frames[-1]).numpy())
    return np.array(frames)


def main(seed: int = 0) -> dict[str, float]:
    mp.seed(seed)
    rng = np.random.default_rng(seed)
    model = MeshGraphNet()
    train(model, make_examples(rng))

    points, triangles = make_mesh(rng, side=24, hole=4)
    true = solve(rng, points, triangles)
    learned = roll_out(model.eval(), to_graph(points, triangles), true[0])
    guesses = {"doing nothing": true[0], "MeshGraphNet": learned}
    errors = {name: np.sqrt(((y - true) ** 2).mean(axis=(1, 2))) for name, y in guesses.items()}
    fields = {"start": true[0], "solver, last step": true[-1], "network, last step": learned[-1]}
    draw(points, triangles, fields, errors)
    return {name: error[-1] for name, error in errors.items()}


def draw(points: np.ndarray, triangles: np.ndarray, fields: dict, errors: dict) -> None:
    figure, (*plates, curves) = plt.subplots(1, 4, figsize=(12, 3), layout="constrained")
    limit = abs(fields["start"]).max()
    for plate, (name, field) in zip(plates, fields.items()):
        colours = plate.tripcolor(
            *points.T, triangles, field[:, 0], cmap="coolwarm", clim=(-limit, limit), edgecolor="w"
        )
        plate.set(title=name, aspect="equal")
        plate.set_axis_off()
    figure.colorbar(colours, ax=plates, label="temperature", location="left")
    for name, error in errors.items():
        curves.plot(error, label=name)
    curves.set(xlabel="step", ylabel="RMSE")
    curves.legend()
    figure.savefig("mesh_diffusion.png")


if __name__ == "__main__":
    results = main()
    print("Wrote mesh_diffusion.png")
    for name, error in results.items():
        print(f"RMSE of {name} after {ROLLOUT} steps: {error:.4f}")
