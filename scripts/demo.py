"""python3 scripts/demo.py [--yes] [--model NAME]"""

import sys

from environment import run_module

run_module("", "handrail", "demo", *sys.argv[1:])
