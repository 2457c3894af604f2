"""The demo's worker process. Its arguments are the demo's directory and, optionally, a model name."""

import sys
from pathlib import Path

from handrail.demo.support_app import create_app

with create_app(Path(sys.argv[1]), next(iter(sys.argv[2:]), None)).worker(grace=1):
    sys.stdin.read()  # This returns when the demo closes the pipe or exits.
