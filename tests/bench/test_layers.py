"""`mp.bench.layer`, and generated kernels as files."""

import numpy as np
import pytest

import mpgraph as mp
from tests.bench.plain import SUM, run

RNG = np.random.default_rng(0)
G = mp.Graph(RNG.integers(20, size=(100, 2)), 20)
H, W = RNG.standard_normal((20, 4), np.float32), RNG.standard_normal((100, 1), np.float32)


def weighted(src, dst, edge):
    return src["h"] * edge["w"]


def layer(message_fn=weighted, reduce_fn="sum", **options):
    return mp.bench.layer(G, message_fn, reduce_fn, {"h": H}, {"w": W}, seconds=0, **options)


def test_the_rows_are_fused_unfused_and_numpy():
    report = layer()
    assert [row.implementation for row in report.rows] == ["fused", "unfused", "numpy"]
    assert all(row.seconds and row.error < 1e-5 and row.width == 4 for row in report.rows)
    assert "vs fused" in str(report)


def test_a_saved_kernel_is_edited_and_raced(tmp_path):
    layer(save_kernels=tmp_path / "kernels")
    [original] = (tmp_path / "kernels").iterdir()
    edited, broken = tmp_path / "edited.py", tmp_path / "broken.py"
    edited.write_text(original.read_text().replace("+=", "+= -"), "utf-8-sig")
    broken.write_text(original.read_text() + "(")
    faults = {x.implementation: x.fault for x in layer(kernels=[original, edited, broken]).rows}
    assert faults.pop("edited.py").startswith("wrong: result[")
    assert faults.pop("broken.py").startswith("failed: SyntaxError")
    assert faults == dict.fromkeys(["fused", original.name, "unfused", "numpy"])

    original.write_text("# An hour's work")
    layer(save_kernels=tmp_path / "kernels")
    assert original.read_text() == "# An hour's work"
    with pytest.raises(ValueError, match="replaces none"):
        layer(kernels=original)


def test_a_saved_reduction_is_raced_where_it_applies(tmp_path):
    with mp.backend("numba"):
        run(save_kernels=tmp_path, **SUM)
        [file] = tmp_path.iterdir()
        file.write_text(file.read_text().replace("+=", "+= -"))
        rows = run(kernels=str(file), widths=[3, 4], **SUM).rows
    assert [(row.width, bool(row.fault)) for row in rows] == [(3, False), (3, True), (4, False)]


@pytest.mark.slow
def test_backward_with_dropout_leaves_the_users_state_alone():
    linear = mp.nn.Linear(4, 4)

    def message(src, dst, edge):
        return {"score": mp.dropout(edge["w"], 0.5), "h": mp.relu(linear(src["h"]))}

    def attend(msg):
        return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"])

    state = mp.get_rng_state()
    options = {"parameters": linear.parameters(), "schedules": {"tile": 2}}
    rows = layer(message, attend, passes="backward", **options).rows
    assert [(row.operation, row.fault) for row in rows] == [("layer attend + backward", None)] * 4
    assert mp.get_rng_state() == state
    assert linear.weight.grad is None


def test_a_bipartite_layer():
    g, x = mp.BiGraph([(0, 1), (2, 1)], 3, 2), np.ones((3, 4), np.float32)
    options = {"src_feat": x, "dst_feat": x[:2], "passes": "backward", "seconds": 0}
    rows = mp.bench.layer(g, lambda src, dst, edge: src * dst, "sum", **options).rows
    assert [row.fault for row in rows] == [None] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kernels": len}, "only files"), ({"parameters": [np.ones(2)]}, "must be Tensors")],
)
def test_arguments_of_the_wrong_type(options, message):
    with pytest.raises(TypeError, match=message):
        layer(**options)
