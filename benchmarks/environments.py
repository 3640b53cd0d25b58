"""One virtual environment for each peer: their requirements conflict."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = {
    "pyg": "scipy torch==2.13.0 torch_geometric==2.8.1",
    "dgl": "numpy<2 scipy torch==2.13.0 dgl==1.1.3 packaging setuptools",
    "jax": "scipy jax>=0.10",
    "pgl": "numpy<2 scipy networkx setuptools paddlepaddle==2.6.2 pgl==2.2.6",
}


def python_for(side: str, folder: Path, pgl_python: str) -> Path:
    """The interpreter of `side`. A peer's environment is made if `folder` has none of its name."""
    if side == "mpgraph":
        return Path(sys.executable)
    home = folder.absolute() / side
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if home.exists():
        return python
    print(f"Installing {side} into {home}", file=sys.stderr)
    base = pgl_python if side == "pgl" else sys.executable
    try:
        subprocess.run([base, "-m", "venv", home], check=True)
        install = [python, "-m", "pip", "install", *REQUIREMENTS[side].split()]
        subprocess.run(install, check=True, stdout=sys.stderr)
    except BaseException:
        shutil.rmtree(home, ignore_errors=True)  # Or the next run would take it for complete.
        raise
    return python
