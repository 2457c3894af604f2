"""python3 scripts/campaign.py [the arguments of python -m faults]"""

import sys

from environment import run_module

run_module("test", "faults", *sys.argv[1:])
