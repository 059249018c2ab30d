"""python -m bench [--ssh SIZE...] [--local SIZE...]"""

import argparse

from bench import fleet, growth
from lab.shell import LabError

parser = argparse.ArgumentParser(prog="bench")
parser.add_argument("--ssh", type=int, nargs="*", default=[6, 60], help="fleet sizes on real hosts; needs root")
parser.add_argument("--local", type=int, nargs="*", default=[125, 250, 500], help="fleet sizes on local connections")
sizes = parser.parse_args()
try:
    for size in sizes.ssh:
        fleet.measure(size)
    for size in sizes.local:
        growth.measure(size)
except LabError as error:
    parser.exit(1, f"the benchmark failed: {error}\n")
