"""The virtual environment of the tools that we compare with, apart from ours so that no pin is shared."""

import subprocess
import sys
from pathlib import Path

from benchmarks import WORK

LOCK = Path(__file__).with_name("peers.lock")


def python() -> Path:
    """The environment's interpreter, built first if the lock file or our Python has changed."""
    folder = WORK / "peers"
    interpreter, stamp = folder / "bin" / "python", folder / "built-from"
    wanted = f"{sys.version}\n{LOCK.read_text()}"
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {LOCK.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        install = [interpreter, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", LOCK]
        subprocess.run(install, stdout=sys.stderr, check=True)
        stamp.write_text(wanted)
    return interpreter


def version(package: str) -> str:
    pins = dict(line.split("==") for line in LOCK.read_text().splitlines() if "==" in line)
    return pins[package]
