"""The programs that are measured, each in a Python environment of its own."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
_WORK = _HERE / ".work"
_UV = Path(sys.executable).parent / "uv"
_LAST_RELEASE = "e00f5e3"


class Release(NamedTuple):
    """One version of the product."""

    name: str
    root: Path
    python: Path


CURRENT = Release("This version", _HERE.parent, Path(sys.executable))


def last_release() -> Release:
    """The last release, from this repository's history and with the libraries that it pinned."""
    root = _WORK / _LAST_RELEASE
    if not (root / "constraints.txt").exists():
        root.mkdir(parents=True, exist_ok=True)
        files = subprocess.check_output(["git", "archive", _LAST_RELEASE], cwd=CURRENT.root)
        subprocess.run(["tar", "-x"], input=files, cwd=root, check=True)
    pins = root / "constraints.txt"
    python = _environment("last-release", pins, ["-c", pins, "-e", root, "time-machine"])
    return Release("0.2.0", root, python)


def peer_python(peer: str) -> Path:
    pins = _HERE / "pins" / f"{peer}.txt"
    return _environment(peer, pins, ["--no-deps", "-r", pins])


def _environment(name: str, pins: Path, packages: list[str | Path]) -> Path:
    """The environment's interpreter. The environment is made anew when its pins change."""
    home = _WORK / name
    python, installed = home / "bin" / "python", home / "pins.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"  Installing {name} into {home}", flush=True)
        subprocess.run([_UV, "venv", "-q", "--clear", "--python", sys.executable, home], check=True)
        install = [_UV, "pip", "install", "-q", "--compile-bytecode", "--python", python]
        subprocess.run([*install, *packages], check=True)
        installed.write_text(pins.read_text())
    return python
