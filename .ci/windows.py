"""Runs this checkout on a Windows Python under Wine: `python .ci/windows.py FOLDER ARGUMENTS...`.

That Python is installed in FOLDER on first use, and is given the ARGUMENTS.
This needs x86-64 Linux, with `wine` and `micromamba` on the path.
"""

import os
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = "3.11"
# pip evaluates markers for the machine that it runs on, so it would miss colorama.
EXTRA_PACKAGES = ["colorama", "hypothesis", "matplotlib", "pytest"]


def environment(folder: Path) -> dict[str, str]:
    def on_windows(path: Path) -> str:
        return f"Z:{path}"

    overrides = [
        "ucrtbase=n,b",  # Microsoft's C library, which conda-forge ships. Wine's is incomplete.
        "winedbg.exe=d",  # A crash must end the run, not wait in a debugger.
        "mscoree,mshtml=",  # No offers to download .NET or a browser.
    ]
    return os.environ | {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": ";".join(overrides),
        "WINEPATH": on_windows(folder / "python/Library/bin"),
        "PYTHONPATH": on_windows(ROOT),
        "PYTHONPYCACHEPREFIX": on_windows(folder / "bytecode"),
        "MPGRAPH_CACHE": on_windows(folder / "kernels"),
    }


def install(folder: Path) -> None:
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    requirements = config["options"]["install_requires"].strip().splitlines()

    conda = ["micromamba", "create", "-qy", "-c", "conda-forge", "--platform=win-64"]
    places = [f"--root-prefix={folder / 'conda'}", f"--prefix={folder / 'python'}"]
    subprocess.run([*conda, *places, f"python={VERSION}"], check=True)

    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    pip += ["--platform=win_amd64", f"--python-version={VERSION}"]
    pip += [f"--target={folder / 'python/Lib/site-packages'}"]
    subprocess.run([*pip, *requirements, *EXTRA_PACKAGES], check=True)

    if wine(folder, "winecfg", "-v", "win10"):
        raise SystemExit("Wine could not be set up.")


def wine(folder: Path, *command: str | Path) -> int:
    """Run a Windows program, and return its exit status once Wine has shut down."""
    variables = environment(folder)
    # Through a pipe, because Python under Wine cannot start on some other kinds of output.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], env=variables, **streams) as program:
        for line in program.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
    subprocess.run(["wineserver", "--wait"], env=variables, check=True)
    return program.returncode


def main() -> int:
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    installed = folder / "installed"
    if not installed.exists():
        install(folder)
        installed.touch()
    return wine(folder, folder / "python/python.exe", *sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
