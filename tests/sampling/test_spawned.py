import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mpgraph as mp
from mpgraph.autograd.random import next_seed

SCRIPT = """
import json, multiprocessing, sys
import mpgraph as mp
from mpgraph.autograd.random import next_seed

mp.seed(0)
ON_IMPORT = next_seed()

def work(results):
    own = next_seed()
    mp.seed(5)
    results.put([ON_IMPORT, own, next_seed()])

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    results = context.SimpleQueue()
    for _ in range(2):
        worker = context.Process(target=work, args=[results], name="worker")
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    work(results)
    print(json.dumps([results.get() for _ in range(3)]))
"""


def first_draw(seed):
    mp.seed(seed)
    return next_seed()


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_workers_that_import_the_scripts_seed_have_streams_of_their_own(method, tmp_path):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    env = os.environ | {"PYTHONPATH": str(Path(mp.__file__).parents[1])}
    command = [sys.executable, script, method]
    first, second = (subprocess.check_output(command, env=env, timeout=100) for _ in range(2))
    assert first == second
    on_import, own, after_seed = map(set, zip(*json.loads(first)))
    assert on_import == {first_draw(0)}
    assert len(own) == 3
    assert after_seed == {first_draw(5)}
