"""Two conversions by other libraries that only their caller tells from a user's own."""

import dis
from types import FrameType


def is_assigning(caller: FrameType) -> bool:
    """Whether NumPy is converting the `t` of `out[i] = t`, which it does as `float(t)` would."""
    return dis.opname[caller.f_code.co_code[caller.f_lasti]] in ("STORE_SUBSCR", "STORE_SLICE")


def is_sparse_product(caller: FrameType) -> bool:
    """Whether SciPy is converting the `t` of `matrix @ t`.

    SciPy ignores `__array_ufunc__` and `__array_priority__`. It leaves the product to our
    `__rmatmul__` only if `np.asanyarray(t)` gives an opaque object, and nothing but the caller
    tells that conversion from a user's.
    """
    module = caller.f_globals.get("__name__", "")
    return module.startswith("scipy.sparse.") and caller.f_code.co_name == "_matmul_dispatch"
