"""Everything that mpgraph uses of Numba and llvmlite beyond their public interfaces.

Any release may move these names, so `setup.cfg` allows only the releases that were tested.
Importing this module does not import Numba; asking it for one of `_NAMES` does.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

TESTED = "numba>=0.62,<0.69"
_NAMES = {
    "AbstractTemplate": "numba.core.typing.templates:AbstractTemplate",
    "BaseFunction": "numba.core.types:BaseFunction",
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


@_explained()
def flat_array(context: Any, builder: Any, kind: Any, data: Any, size: Any) -> Any:
    """Numba's value for a 1-D array of type `kind`. It has only a length and an address."""
    model, value = context.data_model_manager[kind], context.get_value_type(kind)(None)
    shape = builder.insert_value(model.get(builder, value, "shape"), size, 0)
    for field, part in {"data": data, "nitems": size, "shape": shape}.items():
        value = model.set(builder, value, part, field)
    return value


@functools.cache
@_explained()
def _fewest_passes() -> Any:
    """Generated code has no closures or `with`, and each of its variables keeps one type."""
    from numba.core import typed_passes, untyped_passes
    from numba.core.compiler import CompilerBase
    from numba.core.compiler_machinery import PassManager

    steps: list[Any] = [untyped_passes.TranslateByteCode, untyped_passes.FixupArgs]
    steps += [untyped_passes.IRProcessing, typed_passes.NopythonTypeInference]
    steps += [typed_passes.IRLegalization, typed_passes.NativeLowering]

    class FewestPasses(CompilerBase):
        def define_pipelines(self) -> list[Any]:
            passes = PassManager("generated")
            for step in (*steps, typed_passes.NoPythonBackend):
                passes.add_pass(step)
            passes.finalize()
            return [passes]

    return FewestPasses


_call_types: dict[Any, Any] = {}


@contextmanager
def _remembering_call_types() -> Iterator[None]:
    """Numba tries every `+` that it knows for each one in the source: a third of its time."""
    with _explained():
        functions = __getattr__("BaseFunction")
        search = functions.get_call_type

    def remembered(function: Any, context: Any, args: Any, keywords: Any) -> Any:
        key = function, tuple(args)
        if keywords or key not in _call_types:
            found = search(function, context, args, keywords)
            return found if keywords else _call_types.setdefault(key, found)
        return _call_types[key]

    functions.get_call_type = remembered
    try:
        yield
    finally:
        functions.get_call_type = search


class Lowered:
    """A function, typed and lowered by Numba but not yet optimised."""

    def __init__(
        self, function: Callable, arguments: Sequence[Any], checks_bounds: bool, is_generated: bool
    ) -> None:
        with _explained():
            from numba.core import codegen
            from numba.core.compiler import Compiler, Flags, compile_extra
            from numba.core.registry import cpu_target

            class UnoptimisedLibrary(codegen.JITCodeLibrary):
                def _optimize_functions(self, ll_module: Any) -> None:
                    with _explained():
                        ll_module.data_layout = self._codegen._data_layout

                def _ensure_finalized(self) -> None:
                    """That would optimise it, before it is linked into its caller."""

            flags: Any = Flags()
            flags.no_compile = flags.no_rewrites = True
            flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
            flags.error_model, flags.boundscheck, flags.nrt = "numpy", checks_bounds, False
            typing, self.context = cpu_target.typing_context, cpu_target.target_context
            self._library = UnoptimisedLibrary(self.context.codegen(), function.__name__)
        passes = _fewest_passes() if is_generated else Compiler
        with _remembering_call_types():
            self._result = compile_extra(
                typing, self.context, function, arguments, None, flags, {}, self._library, passes
            )
        self.signature = self._result.signature

    @_explained()
    def call_from(self, context: Any, builder: Any, arguments: Sequence[Any]) -> Any:
        """Emit a call inside another function that Numba is lowering."""
        for library in (self._library, *self._library._linking_libraries):
            context.active_code_library.add_linking_library(library)
        return context.call_internal(builder, self._result.fndesc, self.signature, arguments)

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
