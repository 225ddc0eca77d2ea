"""The virtual environment of the tools that we compare with, apart from ours so that no pin is shared."""

import subprocess
import sys
from pathlib import Path

from benchmarks import WORK


def _lock(environment: str) -> Path:
    return Path(__file__).with_name(f"{environment}.lock")


def python(environment: str = "peers") -> Path:
    """The environment's interpreter, built first if the lock file or our Python has changed."""
    folder, lock = WORK / environment, _lock(environment)
    interpreter, stamp = folder / "bin" / "python", folder / "built-from"
    wanted = f"{sys.version}\n{lock.read_text()}"
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {lock.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        install = [interpreter, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", lock]
        subprocess.run(install, stdout=sys.stderr, check=True)
        stamp.write_text(wanted)
    return interpreter


def version(package: str, environment: str = "peers") -> str:
    pins = dict(line.split("==") for line in _lock(environment).read_text().splitlines() if "==" in line)
    return pins[package]


def dlt_environment(folder: Path) -> dict[str, str]:
    return {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder / "state")}
