"""python3 scripts/benchmark.py [CONTEST ...] [--repeat N]"""

import sys

from environment import run_module

run_module("bench", "benchmarks", *sys.argv[1:])
