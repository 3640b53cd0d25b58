"""Whether `(a[u] - b[v]) @ W` can be computed as a difference of float32 products.

That loses a bit of the result for each doubling of |b[v]| / |a[u] - b[v]|. Float64 products are
always safe but take twice the time, so a large graph first checks every edge. A sum is the
difference from -b.
"""

import numpy as np

from mpgraph.autograd import Tensor, ops
from mpgraph.fusion.expr import INPUT, Expr, Place, bind
from mpgraph.fusion.plan import evaluate
from mpgraph.fusion.walk import Domain
from mpgraph.runtime import bulk

MAX_RATIO = 64  # Six bits of float32's 24.
COLUMNS = 16  # The distance within these is at most the whole one, and is one cache line to read.
MIN_EDGES = 1 << 15  # Below this, the check costs what it would save.


def stay_apart(difference: Expr, domain: Domain) -> bool:
    """True if a source's and a destination's features are far enough apart on every edge."""
    ends = {
        x.place: x.source for x in difference.args if x.op is INPUT and x.shape == difference.shape
    }
    if ends.keys() != {Place.SRC, Place.DST} or any(x.rank for x in ends.values()):
        return False
    if domain.num_edges < MIN_EDGES or difference.dtype != np.float32 or difference.ndim != 1:
        return False
    src, dst = ends[Place.SRC].data, ends[Place.DST].data
    src_head = bulk.contiguous(src[:, :COLUMNS])
    dst_head = src_head if dst is src else bulk.contiguous(dst[:, :COLUMNS])
    gap = (difference.op(_at(Place.SRC, src_head), _at(Place.DST, dst_head)) ** 2).sum()
    if dst is src:  # A self-loop combines a product with itself, which is exact.
        ids = np.arange(len(src), dtype=np.int32)
        gap = ops.where(_at(Place.SRC, ids) == _at(Place.DST, ids), np.inf, gap)
    nearest = evaluate(gap, domain, "min", fill=np.inf, name="nearest").data
    with np.errstate(all="ignore"):
        return bool((nearest * MAX_RATIO**2 > np.einsum("vf,vf->v", dst, dst)).all())


def _at(place: int, rows: np.ndarray) -> Expr:
    return bind(Tensor.borrow(rows), place, recording=False)
