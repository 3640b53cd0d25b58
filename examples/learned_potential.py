"""Learn the energy of clusters of atoms, then move the atoms with the learned forces.

A force is minus the gradient of the energy, so training on forces takes a second derivative. It
also means that the learned dynamics conserve the learned energy. The atoms follow Lennard-Jones's
law, in units that make its depth, its length and an atom's mass 1.
"""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import mpgraph as mp
from mpgraph import nn

ATOMS, CUTOFF, TIME_STEP = 13, 3.0, 0.005
WIDTH, STEPS = 32, 1000
CENTRES = np.linspace(0.7, CUTOFF, 16, dtype=np.float32)

# From a batch of clusters and the length of each edge, [E, 1], to each atom's energy, [N, 1].
Potential = Callable[[mp.Graph, mp.Tensor], mp.Tensor]


def lennard_jones(graph: mp.Graph, distance: mp.Tensor) -> mp.Tensor:
    """Each atom gets half of 4 (r^-12 - r^-6) from each pair within the cutoff."""
    return graph.recv(2 * (distance**-12 - distance**-6), "sum")


class Network(nn.Module):
    """energy[v] = head(sum over u->v of filter(distance)), one round as in SchNet."""

    def __init__(self) -> None:
        self.filter = nn.MLP([len(CENTRES), WIDTH, WIDTH], activation="silu")
        self.head = nn.MLP([WIDTH, WIDTH, 1], activation="silu")

    def forward(self, graph: mp.Graph, distance: mp.Tensor) -> mp.Tensor:
        # A network learns more easily from a row of bumps than from one number.
        bumps = mp.exp(-20 * (distance - CENTRES) ** 2)
        # A message fades out at the cutoff, or the energy would jump when an edge appears.
        fade = (1 + mp.cos(np.pi / CUTOFF * distance)) / 2
        return self.head(graph.recv(self.filter(bumps) * fade, "sum"))


def length(src: Any, dst: Any, edge: Any) -> mp.Tensor:
    return np.linalg.norm(src - dst, axis=1, keepdims=True)


def energy_and_forces(
    potential: Potential, clusters: np.ndarray, create_graph: bool = False
) -> tuple[mp.Tensor, mp.Tensor]:
    """For positions [clusters, ATOMS, 3]: each cluster's energy, and the force on each atom."""
    positions = mp.Tensor(clusters.reshape(-1, 3), requires_grad=True)
    cluster_ids = np.repeat(np.arange(len(clusters)), ATOMS)
    graph = mp.Graph.from_points(positions, radius=CUTOFF, graph_ids=cluster_ids)
    energy = potential(graph, graph.send(length, positions)).reshape(-1, ATOMS).sum(axis=1)
    [gradient] = mp.grad(energy.sum(), positions, create_graph=create_graph)
    return energy, -gradient.reshape(clusters.shape)


def simulate(
    potential: Potential, x: np.ndarray, v: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Velocity Verlet. Returns the positions and the potential and kinetic energy at each step."""
    history = []
    _, forces = energy_and_forces(potential, x)
    for _ in trange(steps, desc="dynamics"):
        v = v + TIME_STEP / 2 * forces.numpy()
        x = x + TIME_STEP * v
        energy, forces = energy_and_forces(potential, x)
        v = v + TIME_STEP / 2 * forces.numpy()
        history.append((x, energy.numpy(), (v**2).sum(axis=(1, 2)) / 2))
    return tuple(np.stack(column) for column in zip(*history))


def heat(rng: np.random.Generator, temperatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each temperature, an icosahedron around one atom, and random velocities."""
    golden = (1 + 5**0.5) / 2
    corners = [np.roll([0, a, b * golden], k) for a in (-1, 1) for b in (-1, 1) for k in range(3)]
    x = np.tile(0.57 * np.array([[0, 0, 0], *corners]), (len(temperatures), 1, 1))
    # Half of the kinetic energy soon becomes potential energy.
    v = rng.standard_normal(x.shape) * np.sqrt(2 * temperatures)[:, None, None]
    return x.astype(np.float32), v.astype(np.float32)


def make_data(rng: np.random.Generator, runs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Snapshots of true dynamics, from cold to molten, with their energies and forces."""
    positions, _, _ = simulate(lennard_jones, *heat(rng, np.linspace(0.05, 0.5, runs)), 500)
    clusters = positions[::25].reshape(-1, ATOMS, 3)
    energy, forces = energy_and_forces(lennard_jones, clusters)
    return clusters, energy.numpy(), forces.numpy()


def train(model: Network, rng: np.random.Generator) -> None:
    clusters, true_energy, true_forces = make_data(rng, runs=100)
    optimizer = mp.optim.Adam(model.parameters(), lr=0.01)
    scheduler = mp.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in (bar := trange(STEPS, desc="training")):
        chosen = rng.choice(len(clusters), 16)
        energy, forces = energy_and_forces(model, clusters[chosen], create_graph=True)
        loss = nn.functional.mse_loss(forces, true_forces[chosen])
        loss += 0.1 * nn.functional.mse_loss(energy, true_energy[chosen])
        optimizer.zero_grad()
        loss.backward()
        mp.optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


def main(seed: int = 0) -> dict[str, float]:
    mp.seed(seed)
    rng = np.random.default_rng(seed)
    model = Network()
    train(model, rng)

    clusters, true_energy, true_forces = make_data(rng, runs=10)
    energy, forces = (y.numpy() for y in energy_and_forces(model, clusters))
    _, potential, kinetic = simulate(model, *heat(rng, np.array([0.2])), 2000)
    draw(true_forces, forces, potential[:, 0], kinetic[:, 0])
    total = potential + kinetic
    return {
        "Test energies, standard deviation": true_energy.std(),
        "Test energies, RMSE": np.sqrt(np.mean((energy - true_energy) ** 2)),
        "Test forces, standard deviation": true_forces.std(),
        "Test forces, RMSE": np.sqrt(np.mean((forces - true_forces) ** 2)),
        "Dynamics, mean kinetic energy": kinetic.mean(),
        "Dynamics, range of the total energy": np.ptp(total),
        "Dynamics, drift of the total energy": total[-200:].mean() - total[:200].mean(),
    }


def draw(true: np.ndarray, learned: np.ndarray, potential: np.ndarray, kinetic: np.ndarray) -> None:
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(10, 3.5), width_ratios=[1, 2], layout="constrained"
    )
    left.axline((0, 0), slope=1, color="grey", linewidth=1)
    left.scatter(true, learned, s=4)
    left.set(title="Test clusters", xlabel="true force", ylabel="learned force")
    time = TIME_STEP * np.arange(len(kinetic))
    right.plot(time, potential + kinetic, label="total")
    right.plot(time, potential, label="potential")
    right.set(title="Dynamics with the learned forces", xlabel="time", ylabel="energy")
    right.legend()
    figure.savefig("learned_potential.png")


if __name__ == "__main__":
    results = main()
    print("Wrote learned_potential.png")
    for name, value in results.items():
        print(f"{name}: {value:.4f}")
