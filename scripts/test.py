"""python3 scripts/test.py [pytest's arguments]"""

import sys

from environment import run_module

run_module("test", "pytest", "--numprocesses=4", "--dist=loadgroup", *sys.argv[1:])
