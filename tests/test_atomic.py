import errno
import os
import stat

import pytest

from mpgraph.atomic import current, replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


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


@posix
def test_the_longest_name_can_be_written(tmp_path):
    with replacing(tmp_path / ("é" * 127)) as file:
        file.write(b"text")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["text"]


def test_the_highest_version_inside_a_folder_is_the_current_one(tmp_path):
    assert current(tmp_path) == tmp_path
    for name in ("@version-9", "@version-10", "@version-10 copy"):
        (tmp_path / name).mkdir()
    assert current(tmp_path) == tmp_path / "@version-10"
