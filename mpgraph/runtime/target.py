"""What kernels are compiled for: this CPU, and the way in which their machine code is called."""

import functools
import os
from contextlib import suppress
from typing import Any

from mpgraph.runtime.guards import undisturbed

GENERATED = "generated"  # The module that a function compiled from text names as its own.
ENTRY = "run_chunk"
OUT_OF_BOUNDS, READ_ONLY = 1, 2  # The bits of its result.
# Each object holds the address of a C function under this name. LLVM links all outside names or
# none, and reports neither, so an address of 0 is the only sign of a failure.
LINKED = "linked"
# The kind of an argument: a dtype's name for an array, else one of these.
INT, FLOAT = "int", "float"


@functools.cache
def checks_bounds() -> bool:
    setting = os.environ.get("MPGRAPH_BOUNDSCHECK") or "0"
    if setting not in ("0", "1"):
        raise ValueError(f"MPGRAPH_BOUNDSCHECK is {setting!r}; expected 0 or 1.")
    return setting == "1"


@functools.cache
@undisturbed()
def cpu() -> tuple[str, str]:
    """The CPU to compile for, as LLVM's name and features. Numba's overrides are honoured."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = ""
    if name != "generic":
        with suppress(RuntimeError):  # On some systems LLVM knows only the CPU's name.
            features = llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", features)


@functools.cache
def native_lanes() -> int:
    """How many float32 values fill a vector register."""
    features = cpu()[1].split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def target_machine() -> Any:
    import llvmlite.binding as llvm

    name, features = cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")  # As in Numba.
    return target.create_target_machine(name, features, opt=2, reloc=relocation, jit=True)
