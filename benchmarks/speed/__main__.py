"""Every speed figure, from benchmarks/: OMP_NUM_THREADS=1 taskset -c 0 python -m speed FOLDER

FOLDER keeps the models, which take ten minutes to train. The tables take about fifteen more.
"""

import argparse
from pathlib import Path

import jax

from speed.interfaces import interfaces
from speed.making import making
from speed.models import SIZES
from speed.targets import against_gaussian, against_paper

TABLES = {
    "making": making,
    "paper": against_paper,
    "gaussian": against_gaussian,
    "interfaces": interfaces,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=list(SIZES))
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)
jax.config.update("jax_enable_x64", True)
for name in options.only:
    TABLES[name](options.folder.resolve(), options.sizes)
