import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, PathPatch
from numpy.testing import assert_allclose

import mpgraph as mp
from mpgraph.teaching import layout

# Duplicates, two-way edges, two loops on one node, a second component and a node alone.
AWKWARD = mp.Graph([(0, 1), (0, 1), (1, 0), (1, 1), (1, 1), (1, 2), (2, 3), (3, 1), (4, 5)], 7)
PATH = mp.Graph([(0, 1), (1, 2), (2, 3)])
STAR = mp.Graph([(u, 0) for u in range(1, 400)] + [(7, 399), (8, 399)])


def texts(axes):
    return [text.get_text() for text in axes.texts]


def patches(axes, kind):
    return [patch for patch in axes.patches if isinstance(patch, kind)]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_every_edge_runs_from_source_to_destination_on_a_curve_of_its_own():
    points = layout.place(AWKWARD.edges, 7)
    radius = layout.node_radius(AWKWARD.edges, points)
    curves = layout.route(AWKWARD.edges, points, radius)
    assert_allclose(np.linalg.norm(curves[:, [0, 3]] - points[AWKWARD.edges], axis=-1), radius)
    middles = layout.along(curves, 0.5)
    for marks, apart in (middles, 0.5 * radius), (points, 2 * radius):
        distances = np.linalg.norm(marks[:, None] - marks, axis=-1)
        assert distances[np.triu_indices(len(marks), 1)].min() > apart


def test_an_edge_goes_round_a_node_in_its_way():
    points = np.array([[0.0, 0], [1, 0], [2, 0]])
    [middle] = layout.along(layout.route(np.array([[0, 2]]), points, 0.2), 0.5)
    assert np.linalg.norm(middle - points[1]) > 0.2


def test_values_and_weights_are_written_and_scaled():
    values = mp.Tensor([[1.0], [-2.5], [np.inf], [0]], requires_grad=True)
    [axes] = mp.plot.graph(PATH, values, [0.1, 0.9, -0.5]).axes
    assert texts(axes) == [*"0123", "1", "-2.5", "inf", "0", "0.1", "0.9", "-0.5"]
    widths = [arrow.get_linewidth() for arrow in patches(axes, FancyArrowPatch)]
    assert widths[0] < widths[2] < widths[1]


def test_a_panel_for_each_head_of_one_inbox():
    weights = np.arange(2 * STAR.num_edges).reshape(-1, 2, 1)
    first, second = mp.plot.graph(STAR, weights=weights, into=399).axes
    assert texts(first) == ["7", "8", "399", "798", "800"]
    assert texts(second)[3:] == ["799", "801"] and second.get_title() == "head 1"


def test_rounds_share_positions_and_colours():
    figure = mp.plot.rounds(
        PATH, [[1, 0, 0, 0], [2, 1, 0, 0]], positions=np.eye(4, 2) + PATH.edges[[0, 1, 2, 2]] * 3
    )
    before, after = (patches(axes, Circle) for axes in figure.axes)
    assert before[0].get_facecolor() == after[1].get_facecolor() != after[0].get_facecolor()
    assert tuple(before[0].center) == tuple(after[0].center) == (1, 3)


def test_crowded_nodes_stay_visible():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(0, 0.01, (50, 2)), rng.random((10, 2))])
    figure = mp.plot.graph(mp.Graph.from_points(points, k=2), positions=points)
    figure.draw_without_rendering()
    circle = patches(figure.axes[0], Circle)[0]
    assert circle.get_window_extent().width / figure.dpi > 0.15  # Inches.


def test_the_receptive_field_follows_edges_backwards():
    names = ["the node itself (1)", "1 hop (1)", "2 hops (1)", "out of reach (1)"]
    figure = mp.plot.receptive_field(PATH, 2, hops=10**9)
    assert legend(figure) == names
    assert patches(figure.axes[0], Circle)[3].get_facecolor() == (1, 1, 1, 1)
    assert texts(mp.plot.receptive_field(STAR, 399).axes[0]) == ["7", "8", "399"]


def test_csr_shows_the_matrix_and_the_arrays():
    g = mp.BiGraph([(2, 1), (0, 0), (2, 1)])
    cells = [text.get_text() for text in mp.plot.csr(g).axes[0].texts if text.get_size() == 10]
    assert " ".join(cells[2:]).strip() == "1 0 0 0 0 2 indptr 0 1 3 indices 0 2 2 edge_ids 1 0 2"


def test_training_curves_leave_out_what_was_not_measured():
    history = {"train_loss": [2, 1], "val_loss": [np.nan] * 2, "val_accuracy": [0.5, 0.75]}
    [loss], [accuracy] = (axes.lines for axes in mp.plot.training_curves(history).axes)
    assert loss.get_xydata().tolist() == [[1, 2], [2, 1]]
    assert (accuracy.get_label(), list(accuracy.get_ydata())) == ("validation", [0.5, 0.75])


def test_embeddings_keep_the_distances_within_a_plane():
    x = np.array([[0, 0, 9], [0, 3, 9], [4, 0, 9]])
    figure = mp.plot.embeddings(x, [-1, 0, 1], ["_a", r"$\b{$"])
    a, b, c = (dots.get_offsets()[0] for dots in figure.axes[0].collections)
    assert_allclose(np.linalg.norm([a - b, a - c, b - c], axis=1), [3, 4, 5])
    assert legend(figure)[:2] == ["no label", "_a"]
    assert figure._repr_png_().startswith(b"\x89PNG")  # The last name is not read as a formula.


@pytest.mark.parametrize("g", [AWKWARD, mp.Graph([], 1), mp.Graph([(0, 0)], 3)], ids=repr)
@pytest.mark.filterwarnings("error")
def test_awkward_graphs_render(g):
    zeros = np.zeros(g.num_edges)
    for figure in mp.plot.graph(g, np.zeros(g.num_nodes), zeros), mp.plot.csr(g, "src"):
        assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: mp.plot.graph(STAR), "400 nodes.*into="),
        (lambda: mp.plot.csr(STAR), "too large"),
        (lambda: mp.plot.graph(PATH, np.ones((4, 2))), "pick one"),
        (lambda: mp.plot.graph(PATH, weights=np.ones(4)), "3 edges"),
        (lambda: mp.plot.graph(PATH, positions=np.ones((3, 2))), "4 nodes"),
        (lambda: mp.plot.graph(PATH, into=4), "into"),
        (lambda: mp.plot.graph(PATH, positions={0: (0, 0)}), "no entry for 1"),
        (lambda: mp.plot.graph(nx.Graph(["ab"]), into="c"), "'c', which is no node"),
        (lambda: mp.plot.graph(PATH, ax=Figure().subplots(1, 2)), "1 panel,"),
        (lambda: mp.plot.graph(PATH, labels=[0, 1, 2, 0], class_names="ab"), "only 2 names"),
        (lambda: mp.plot.embeddings(np.eye(3), [0, 1, 2], method="umap"), "'tsne' or 'pca'"),
        (lambda: mp.plot.rounds(PATH, []), "0 rounds"),
        (lambda: mp.plot.embeddings(np.eye(3), [0, 1]), "2 labels"),
        (lambda: mp.plot.embeddings(np.eye(2) * np.nan, [0, 1]), "NaN"),
    ],
)
def test_bad_input(draw, words):
    with pytest.raises(ValueError, match=words):
        draw()


def test_sparse_embeddings_are_drawn_as_their_dense_form():
    x = np.array([[0, 1], [2, 0], [0, 3]])
    [axes] = mp.plot.embeddings(scipy.sparse.csr_array(x), [0, 0, 0]).axes
    assert_allclose(axes.collections[0].get_offsets(), x)


def test_a_bare_list_of_losses_is_told_its_name():
    with pytest.raises(TypeError, match="train_loss"):
        mp.plot.training_curves([0.9, 0.5])


@pytest.mark.parametrize(
    ("options", "lines", "arrows"),
    [
        ({}, 3, 0),
        ({"weights": [1, 1, 2, 2, 3]}, 3, 0),
        ({"weights": [1, 4, 2, 2, 3]}, 0, 5),
        ({"arrows": True}, 0, 5),
        ({"into": 0}, 0, 1),
    ],
)
def test_opposite_edges_are_one_line_if_nothing_tells_them_apart(options, lines, arrows):
    g = mp.Graph([(0, 1), (1, 0), (2, 1), (1, 2), (2, 2)])
    [axes] = mp.plot.graph(g, **options).axes
    assert (len(patches(axes, PathPatch)), len(patches(axes, FancyArrowPatch))) == (lines, arrows)


def test_a_networkx_graph_is_addressed_by_its_own_labels():
    g = nx.Graph([("b", (0, 1), {"w": 7}), ((0, 1), "$a$", {"w": 8})])
    nx.set_node_attributes(g, {"b": "x", (0, 1): "y", "$a$": "x"}, "side")
    positions = {"$a$": (2, 0), "b": (0, 0), (0, 1): (1, 1)}
    figure = mp.plot.graph(g, dict(g.degree), "w", labels="side", positions=positions)
    assert texts(figure.axes[0]) == ["b", "(0, 1)", r"\$a\$", "1", "2", "1", "7", "8"]
    b, middle, a = patches(figure.axes[0], Circle)
    assert tuple(a.center) == (2, 0) and legend(figure) == ["x", "y"]
    assert a.get_facecolor() == b.get_facecolor() != middle.get_facecolor()
    assert texts(mp.plot.graph(g, into="b").axes[0]) == ["b", "(0, 1)"]
    assert legend(mp.plot.receptive_field(g, (0, 1))) == ["the node itself (1)", "1 hop (2)"]


def test_a_class_keeps_its_colour_in_a_part_of_the_graph():
    whole, part = (mp.plot.graph(PATH, labels=[0, 1, -1, 2], into=v) for v in (None, 3))
    assert legend(part) == ["no label", "2"]
    assert len({patches(x.axes[0], Circle)[-1].get_facecolor() for x in (whole, part)}) == 1


def test_the_colour_bar_spans_all_rounds():
    [bar] = mp.plot.rounds(PATH, [[1, 0, 0, -5], [2, 1, 0, 0]]).axes[-1].child_axes
    assert bar.get_ylim() == (-5, 5)
    assert not mp.plot.graph(PATH, [1, 2, 3, 4], colorbar=False).axes[0].child_axes


def test_each_picture_can_go_into_the_users_axes():
    figure = Figure()
    ax = figure.subplots(1, 8)
    ax[0].set_title("mine")
    returned = {
        mp.plot.graph(PATH, labels=list("abab"), ax=ax[0]),
        mp.plot.csr(nx.path_graph(2), ax=ax[1]),
        mp.plot.receptive_field(PATH, 1, ax=ax[2]),
        mp.plot.embeddings(np.eye(2), ["a", "b"], ax=ax[3]),
        mp.plot.rounds(PATH, np.eye(2, 4), ax=ax[4:6]),
        mp.plot.training_curves({"val_loss": [1], "val_accuracy": [1]}, ax=ax[6:]),
    }
    assert returned == {figure} and figure.axes == list(ax) and not figure.legends
    assert all(axes.has_data() for axes in ax) and ax[0].get_title() == "mine"


@pytest.mark.slow
def test_embeddings_part_clusters_that_no_plane_parts():
    labels = np.arange(10).repeat(15)
    x = np.eye(10)[labels] + np.random.default_rng(0).normal(0, 0.1, (150, 10))
    [axes] = mp.plot.embeddings(x, labels).axes
    points = np.concatenate([dots.get_offsets() for dots in axes.collections])
    nearest = np.linalg.norm(points[:, None] - points, axis=-1).argsort(axis=1)[:, 1]
    assert (labels[nearest] == labels).all()
