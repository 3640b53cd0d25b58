import re
from configparser import ConfigParser

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from packaging.requirements import Requirement

from mpgraph.runtime import compile_source, kernel, numba_internals, run, target
from tests.runtime.child import ROOT, python, summed


@pytest.mark.parametrize(
    "statement",
    [
        "store(flags, 0, load(x, 0, 4))",
        "scatter(flags, x, 0, 2, 2, load(x, 0, 4))",
        "store(x, 0, load(x, 0, 4) + load(flags, 0, 4))",
        "store(x, 0, load(x, 0, 4) + load(x, 0, 3))",
    ],
)
def test_lanes_that_do_not_match_are_refused_when_compiling(statement):
    with pytest.raises(numba.TypingError):
        compile_source(f"def mix(chunk, x, flags):\n    {statement}", "mix", ("int64", "bool"))


def test_a_product_is_rounded_before_it_is_added_or_subtracted():
    source = """
def both(chunk, x, out):
    store(out, 0, load(x, 0, 8) * load(x, 8, 8) + load(x, 16, 8))
    store(out, 8, load(x, 8, 8) * load(x, 16, 8) - load(x, 0, 8))
"""
    a, b, c = x = np.random.default_rng(0).standard_normal((3, 8))
    out = np.empty((2, 8))
    run(compile_source(source, "both", ("float64",) * 2).address, (id(x), id(out)), 1, 1)
    np.testing.assert_array_equal(out, [a * b + c, b * c - a])


def fill_through_a_helper(out, i, value):
    out[i] = value


@kernel
def spread(chunk, x, first, second):
    first[chunk] = x[chunk]
    fill_through_a_helper(second, chunk, x[chunk])


@pytest.mark.parametrize("chunks", [1, 4])
@pytest.mark.parametrize("frozen", [0, 1])
def test_a_kernel_writes_nothing_if_an_output_is_read_only(frozen, chunks):
    x, outputs = np.frombuffer(np.ones(chunks).tobytes()), [np.zeros(chunks), np.zeros(chunks)]
    outputs[frozen].setflags(write=False)
    with pytest.raises(ValueError, match="read-only"):
        spread(x, *outputs, chunks=chunks)
    assert not np.any(outputs)
    outputs[frozen].setflags(write=True)
    spread(x, *outputs, chunks=chunks)
    assert np.all(outputs)


@pytest.mark.parametrize(
    "statement",
    [
        "store(out, 0, load(x, 0, 8))",
        "prefetch(x, 0, 8); store(out, 0, load(x, 0, 8, ids[1]), ids[1])",
        "scatter(out, ids, 0, 2, 2, gather(x, ids, 0, 2, 2, 4))",
    ],
)
def test_generated_kernels_read_but_do_not_write_a_read_only_mapping(statement, tmp_path):
    np.ones(8).tofile(tmp_path / "x")
    x, out = np.memmap(tmp_path / "x", float, "r"), np.zeros(8)
    ids = np.frombuffer(np.int32([0, 1]).tobytes(), np.int32)
    source = f"def move(chunk, x, out, ids):\n    {statement}"
    code = compile_source(source, "move", ("float64", "float64", "int32"))
    with pytest.raises(ValueError, match="read-only"):
        run(code.address, (id(out), id(x), id(ids)), 1, 1)
    run(code.address, (id(x), id(out), id(ids)), 1, 1)
    assert out[0] == 1


@pytest.mark.parametrize(
    "name",
    [
        "numba.core.config._OptLevel",
        "numba.core.compiler.compile_extra",
        "numba.core.compiler.Flags",
        "numba.core.registry.cpu_target",
    ],
)
def test_a_numba_that_lacks_a_private_name_gets_advice(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MPGRAPH_CACHE", str(tmp_path))
    compile_source.__wrapped__("def first(chunk):\n    pass", "first", ())
    monkeypatch.delattr(name)
    with pytest.raises(ImportError, match=f'{name.split(".")[-1]}.*pip install "numba>='):
        compile_source.__wrapped__("def second(chunk, x):\n    pass", "second", ("int8",))


def test_one_module_has_numbas_private_names_and_advises_what_setup_allows():
    private = re.compile(r"numba\.(core|np)\b|binding\.ffi")
    files = (ROOT / "mpgraph").rglob("*.py")
    users = [file.name for file in files if private.search(file.read_text("utf-8"))]
    assert users == ["numba_internals.py"]
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    assert numba_internals.TESTED in config["options"]["install_requires"].splitlines()


def test_the_programs_own_numba_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("MPGRAPH_CACHE", str(tmp_path))
    numba.config.reload_config()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    compile_source("def nothing(chunk):\n    pass", "nothing", ())
    assert numba.config.BOUNDSCHECK == 1
    last = numba.njit(lambda x, i: x[i] + x[-1])
    assert last(np.arange(4), 1) == 4
    with pytest.raises(IndexError):
        last(np.arange(4), 4)


def test_a_cpu_whose_features_llvm_cannot_read(monkeypatch):
    def unknown():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setattr(llvm, "get_host_cpu_features", unknown)
    assert target.cpu.__wrapped__()[1] == ""


@pytest.mark.slow
def test_bounds_checks_catch_every_kind_of_access(tmp_path):
    python(
        """
        import pytest
        from mpgraph.runtime import compile_source, run

        x, out, ids = np.zeros(16, "f"), np.zeros(16, "f"), np.arange(9, dtype="i")
        for statement, last_good in {
            "store(out, 0, load(x, at, 8))": 8,
            "store(out, 0, load(x, at, 8, 3))": 13,
            "store(out, at, load(x, 0, 11))": 5,
            "store(out, 0, gather(x, ids, at, 9, 2, 4))": 2,
            "scatter(out, ids, at, 9, 2, load(x, 0, 8))": 2,
            "out[0] = x[at]": 15,
        }.items():
            source = f"def touch(chunk, x, out, ids, at):\\n    {statement}"
            code = compile_source(source, "touch", ("float32", "float32", "int32", "int"))
            for workers in (1, 2):
                run(code.address, (id(x), id(out), id(ids), last_good), 2, workers)
                for at in (last_good + 1, -1):
                    with pytest.raises(IndexError):
                        run(code.address, (id(x), id(out), id(ids), at), 2, workers)
        """,
        MPGRAPH_BOUNDSCHECK=1,
        NUMBA_BOUNDSCHECK=0,
        MPGRAPH_CACHE=tmp_path,
    )


@pytest.mark.slow
def test_numbas_variables_neither_break_kernels_nor_reach_the_cache(tmp_path):
    theirs = {"DISABLE_JIT": 1, "BOUNDSCHECK": 1, "DEBUGINFO": 1, "OPT": 0, "NUM_THREADS": 1}
    sizes = []
    for name, chosen in {"plain": {}, "odd": theirs}.items():
        variables = {f"NUMBA_{key}": value for key, value in chosen.items()}
        assert python("print(summed())", MPGRAPH_CACHE=tmp_path / name, **variables) == summed()
        sizes.append({file.name: file.stat().st_size for file in (tmp_path / name).iterdir()})
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("variables", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["host", "generic"])
def test_code_that_calls_the_c_library_gives_the_same_bits_without_numba(variables, tmp_path):
    code = """
        import sys
        results = []
        for dtype in ("float32", "float64"):
            graph, x = problem(5, dtype)
            x[0] = 1e9
            def wave(u, v, edge):
                return mp.sin(u * v) + mp.cos(u * v) + mp.gelu(mp.tanh(u - v)) + 0.7 ** abs(u + v)
            results.append(got := graph.recv(graph.send(wave, x), "mean"))
            with mp.backend("numpy"):
                np.testing.assert_allclose(got, graph.recv(graph.send(wave, x), "mean"), atol=1e-4)
        print("numba" in sys.modules, digest(*results))
    """
    cold, warm = (python(code, MPGRAPH_CACHE=tmp_path, **variables).split() for _ in "12")
    assert (cold[0], warm[0]) == ("True", "False")
    assert cold[1] == warm[1]


def test_an_intel_mac_gets_a_numba_that_has_a_wheel_for_it():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    requirements = map(Requirement, config["options"]["install_requires"].strip().splitlines())
    on_numba = [each for each in requirements if each.name == "numba"]

    def allows(version, machine):
        mac = {"sys_platform": "darwin", "platform_machine": machine}
        applying = [each for each in on_numba if not each.marker or each.marker.evaluate(mac)]
        return all(version in each.specifier for each in applying)

    assert allows("0.62.1", "x86_64") and not allows("0.63.0", "x86_64")
    assert allows("0.63.0", "arm64")
