"""Runs a command in the project's .venv, creating and filling it first if need be."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def install_package(extras: str) -> None:
    if sys.version_info < (3, 14):  # noqa: UP036 (this runs before the package's own requirement is checked)
        sys.exit("Handrail needs Python 3.14 or newer.")
    # An environment that another Python version built is replaced, so that the caller's version is the one that runs.
    if not (VENV / "lib" / f"python{sysconfig.get_config_var('py_version_short')}").exists():
        venv.create(VENV, clear=True, with_pip=True, symlinks=True)
    stamps = [VENV / f"installed-{extra}" for extra in extras.split(",")]
    expected_digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if all(stamp.exists() and stamp.read_text() == expected_digest for stamp in stamps):
        return
    print("Installing Handrail into .venv; this happens once.", file=sys.stderr)
    target = f".[{extras}]" if extras else "."
    # Compiling every module is half of the time, and most are never imported.
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", target]
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit("The installation failed.")
    for stamp in stamps:
        stamp.write_text(expected_digest)


def run_module(extras: str, *arguments: str) -> None:
    install_package(extras)
    os.chdir(ROOT)
    # Tests and benchmarks start hundreds of processes, which must not each compile the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.execv(PYTHON, [str(PYTHON), "-m", *arguments])
