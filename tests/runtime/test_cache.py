import errno
import os
import shutil

import numpy as np
import pytest

from mpgraph.runtime import cache, compile_source, compiler, kernel, machine, run
from tests.runtime.child import ROOT, finish, python, start, summed

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MPGRAPH_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Runs a kernel as a new process would, checks it, and says whether it had to be compiled."""
    real, calls = compiler.compile_to_object, []
    monkeypatch.setattr(compiler, "compile_to_object", lambda *a: calls.append(a) or real(*a))

    def attempt(number=3):
        # There is no source file, and the number is a constant that only a helper names.
        scope = {"NUMBER": number, "__name__": __name__}
        exec("def helper(): return NUMBER\ndef fill(chunk, out): out[0] = helper()", scope)
        out, before = np.zeros(1), len(calls)
        kernel(scope["fill"])(out)
        assert out[0] == number
        return len(calls) > before

    return attempt


def test_an_entry_serves_the_same_code_and_no_other(compiles):
    assert [compiles(3), compiles(3), compiles(4), compiles(3)] == [True, False, True, False]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]],
)
def test_a_damaged_entry_heals(compiles, damage):
    compiles()
    [entry] = cache.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_used(folder):
    cache.write("a", b"code")
    shutil.copy(folder / "a.mpkernel", folder / "b.mpkernel")
    assert (cache.read("a"), cache.read("b")) == (b"code", None)


@posix
@pytest.mark.parametrize("how", ["writable", "foreign", "link", "pipe"])
def test_an_entry_that_another_user_could_have_planted_is_not_run(folder, how, monkeypatch):
    cache.write("a", b"code")
    [entry] = cache.entries()
    assert folder.stat().st_mode & 0o077 == 0
    if how == "writable":
        entry.chmod(0o666)
    elif how == "foreign" and os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    elif how == "foreign":
        os.chown(entry, 12345, -1)
    else:
        moved = entry.rename(folder / "moved")
        entry.symlink_to(moved) if how == "link" else os.mkfifo(entry)
    assert cache.read("a") is None


def test_a_folder_that_is_deleted_or_cannot_be_made(compiles, folder):
    compiles()
    shutil.rmtree(folder)
    assert [compiles(), compiles()] == [True, False]
    shutil.rmtree(folder)
    folder.write_text("a file in the way")
    assert [compiles(), compiles()] == [True, True]


@posix
def test_a_read_only_folder(compiles, folder):
    if not os.geteuid():
        pytest.skip("root can write anywhere")
    compiles(3)
    folder.chmod(0o500)
    assert [compiles(3), compiles(4), compiles(4)] == [False, True, True]


def test_a_full_disk_leaves_nothing_behind(compiles, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert compiles()
    assert not list(folder.iterdir())


def test_the_size_bound_and_clear_spare_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(9000))
    for i in range(6):
        cache.write(str(i), bytes(1000))
        os.utime(folder / f"{i}.mpkernel", (i, i))
    assert sorted(entry.stem for entry in cache.entries()) == ["3", "4", "5"]
    cache.clear()
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("importlib.metadata.version", lambda name: "99"),
        ("llvmlite.__version__", "99"),
        ("numpy.__version__", "99"),
        ("mpgraph.runtime.machine.cpu", lambda: ("another", "")),
    ],
)
def test_an_upgrade_or_another_cpu_changes_every_key(name, value, monkeypatch):
    before = machine._toolchain()
    monkeypatch.setattr(name, value)
    assert machine._read_toolchain() != before


def test_a_process_that_outlives_an_upgrade_stores_nothing(compiles, monkeypatch):
    machine._toolchain()
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    assert compiles()
    assert not cache.entries()


@pytest.mark.slow
def test_eight_processes_fill_it_at_once(folder):
    answers = [finish(child) for child in [start("print(summed())") for _ in range(8)]]
    later = python("import sys; print(summed(), 'numba' in sys.modules)")
    assert answers == [summed()] * 8
    assert later == f"{summed()} False"


@pytest.mark.slow
def test_a_zipped_package_runs_and_its_upgrade_gets_new_entries(folder, tmp_path):
    shutil.copytree(ROOT / "mpgraph", tmp_path / "source/mpgraph")
    counts = []
    for version in ("1", "2"):
        with open(tmp_path / "source/mpgraph/runtime/primitives.py", "a") as file:
            file.write(f"# {version}\n")
        archive = shutil.make_archive(str(tmp_path / version), "zip", tmp_path / "source")
        python("assert '.zip' in mp.__file__; summed()", path=archive)
        counts.append(len(cache.entries()))
    assert counts[1] == 2 * counts[0] > 0


def call_a_missing_function(code):
    """The same object file, with the name of the C function that it calls misspelt."""
    assert b"erfc\0" in code
    return code.replace(b"erfc\0", b"erfq\0")


def half_by_erfc():
    source = "def half(chunk, x):\n    store(x, 0, normal_cdf(load(x, 0, 1)))"
    x, code = np.zeros(1), compile_source.__wrapped__(source, "half", ("float64",))
    run(code.address, [id(x)], 1, 1)
    return x[0]


def test_an_entry_that_cannot_be_linked_is_compiled_again(folder):
    half_by_erfc()
    [key] = [entry.stem for entry in cache.entries()]
    cache.write(key, call_a_missing_function(cache.read(key)))
    assert half_by_erfc() == 0.5
    assert b"erfq" not in cache.read(key)


def test_new_code_that_cannot_be_linked_is_refused(folder, monkeypatch):
    real = compiler.compile_to_object
    monkeypatch.setattr(compiler, "compile_to_object", lambda *a: call_a_missing_function(real(*a)))
    with pytest.raises(RuntimeError, match="C library lacks"):
        half_by_erfc()
    assert not cache.entries()
