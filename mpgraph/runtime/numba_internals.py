"""Everything that mpgraph uses of Numba and llvmlite beyond their public interfaces.

Any release may move these names, so `setup.cfg` allows only the releases that were tested.
Importing this module does not import Numba; asking it for one of `_NAMES` does.
"""

import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

TESTED = "numba>=0.62,<0.69"
_NAMES = {
    "AbstractTemplate": "numba.core.typing.templates:AbstractTemplate",
    "cgutils": "numba.core.cgutils",
    "compiler_lock": "numba.core.compiler_lock:global_compiler_lock",
    "infer_global": "numba.core.typing.templates:infer_global",
    "llvm_lock": "llvmlite.binding.ffi:lib._lock",
}


@contextmanager
def _explained() -> Iterator[None]:
    """Turn a missing name into an error that says what to do."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        from importlib.metadata import version

        raise ImportError(
            f"mpgraph cannot compile with Numba {version('numba')} ({error}). Install a tested "
            f'release with `pip install "{TESTED}"`, or set MPGRAPH_BACKEND=numpy to run without '
            "kernels."
        ) from error


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    with _explained():
        return pkgutil.resolve_name(_NAMES[name])


def locks_in_use() -> Iterator[Any]:
    """The process-wide locks of Numba and llvmlite, as far as those have been imported."""
    for name in ("compiler_lock", "llvm_lock"):
        if _NAMES[name].partition(":")[0] in sys.modules:
            yield __getattr__(name)


@contextmanager
def own_settings() -> Iterator[None]:
    """What the user chose for their own Numba code must not reach ours, or the cache."""
    with _explained():
        from numba.core import config

        ours = {"DISABLE_JIT": 0, "BOUNDSCHECK": None, "DEBUGINFO_DEFAULT": 0, "JIT_COVERAGE": 0}
        ours |= {"OPT": config._OptLevel(3), "LOOP_VECTORIZE": 1}
        config.reload_config()  # Otherwise Numba would do so in mid-compile, and undo this.
        theirs = {name: getattr(config, name) for name in ours}
    vars(config).update(ours)
    try:
        yield
    finally:
        vars(config).update(theirs)


def compiled_helper(function: Callable, checks_bounds: bool) -> Callable:
    """`function` for kernels to call: like them, it needs nothing of Numba's runtime."""
    import numba

    options: Any = {"error_model": "numpy", "boundscheck": checks_bounds, "_nrt": False}
    return numba.njit(**options)(function)


@_explained()
def flat_array(context: Any, builder: Any, kind: Any, data: Any, size: Any) -> Any:
    """Numba's value for a 1-D array of type `kind`, whose memory belongs to someone else."""
    from numba.np.arrayobj import populate_array

    array = context.make_array(kind)(context, builder)
    itemsize = size.type(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    populate_array(array, data, [size], [itemsize], itemsize, meminfo=None)
    return array._getvalue()


class Lowered:
    """A function that returns nothing, typed and lowered by Numba but not yet optimised."""

    def __init__(self, function: Callable, arguments: Sequence[Any], checks_bounds: bool) -> None:
        with _explained():
            from numba.core import codegen, types
            from numba.core.compiler import Flags, compile_extra
            from numba.core.registry import cpu_target

            class UnoptimisedLibrary(codegen.JITCodeLibrary):
                def _optimize_functions(self, ll_module: Any) -> None:
                    with _explained():
                        ll_module.data_layout = self._codegen._data_layout

            flags: Any = Flags()
            flags.no_compile = flags.no_rewrites = True
            flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
            flags.error_model, flags.boundscheck, flags.nrt = "numpy", checks_bounds, False
            typing, self.context = cpu_target.typing_context, cpu_target.target_context
            self._library = UnoptimisedLibrary(self.context.codegen(), function.__name__)
        self._result = compile_extra(
            typing, self.context, function, arguments, types.void, flags, {}, self._library
        )

    @_explained()
    def new_module(self) -> Any:
        """An empty llvmlite module for this CPU."""
        return self.context.create_module("caller")

    @_explained()
    def call(self, builder: Any, arguments: Sequence[Any]) -> Any:
        """Emit a call of the function. The result is a bit: whether it raised."""
        described = self._result.fndesc
        callee = self.context.declare_function(builder.module, described)
        status, _ = self.context.call_conv.call_function(
            builder, callee, described.restype, described.argtypes, arguments
        )
        return status.is_error

    @_explained()
    def linked_with(self, caller: Any) -> Any:
        """One LLVM module that has the function, its helpers and the module `caller`."""
        self._library.add_ir_module(caller)
        module = self._library._final_module
        for helper in dict.fromkeys(self._library._linking_libraries):
            module.link_in(helper._get_module_for_linking(), preserve=True)
        return module
