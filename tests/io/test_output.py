import csv
import errno
import os
import stat

import numpy as np
import pytest

from mpgraph.io.atomic import replacing
from mpgraph.io.predictions import write_predictions

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def test_no_cell_is_a_formula(tmp_path):
    ids = ["=1+1", "@x", "-5", "-a", "007", 'a,"b"']
    probabilities = np.tile(np.float32([[0.25, 0.75], [0.9, 0.1]]), (3, 1))
    write_predictions(tmp_path / "p.csv", ids, ["+cmd", "é"], probabilities)
    header, *rows = csv.reader((tmp_path / "p.csv").read_text("utf-8").splitlines())
    assert header == ["id", "prediction", "p_+cmd", "p_é"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "-5", "'-a", "007", 'a,"b"']
    assert [row[1:] for row in rows[:2]] == [["é", "0.25", "0.75"], ["'+cmd", "0.9", "0.1"]]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space.*file"), replacing(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("file", "old")]


@posix
def test_links_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@posix
def test_a_pipe_is_written_to_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as file:
        file.write(b"text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)
