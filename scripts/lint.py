"""python3 scripts/lint.py: style, types and the layer order."""

import subprocess
import sys

from environment import ROOT, VENV, install_package

install_package("test,lint")
for tool, *arguments in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy", "--strict"], ["lint-imports"]):
    if subprocess.run([VENV / "bin" / tool, *arguments], cwd=ROOT).returncode:
        sys.exit(f"{tool} failed.")
