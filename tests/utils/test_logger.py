import re
import subprocess
import sys


def test_messages_go_to_standard_error_once():
    program = (
        "import logging, mpgraph as mp; logging.basicConfig(); mp.utils.logger.log.info('%d', 7)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.fullmatch(r"\[INFO\] .* \[<string>:1\]: 7\n", done.stderr)
