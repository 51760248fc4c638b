"""A damaged file is read or refused: no other exception and no warning escapes."""

import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from mutation import mutated
from reading import draws

from nfconstraint import Flow, InputError
from nfconstraint.training.readers import read

TABLE = abs(draws(14, 4))
NAMES = ["a", "b", "c", "d"]


def text(rows, header="", delimiter=" "):
    np.savetxt(file := io.BytesIO(), rows, "%.4f", delimiter, header=header, comments="")
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


# The first of each is read. Members of an archive are damaged before it is packed.
FILES = {
    "text": {"x.csv": text(np.c_[np.arange(14) % 2, TABLE], "chain,logwt,a,b,nll", ",")},
    "text covariance": {"x.csv": b"name;mean;error;lower;a;b\na;1;2;0;1;0,2\nb;2;3;;0,2;1\n"},
    "getdist": {
        "x_1.txt": text(TABLE),
        "x.paramnames": b"a \\alpha\nb* \\beta\n",
        "x.ranges": b"a 0 9 periodic\nb 0 N\n",
        "x.properties.ini": b"temperature = 1\nburn_removed = T\n",
    },
    "cobaya": {
        "x.1.txt": text(TABLE, "# weight minuslogpost a b"),
        "x.updated.yaml": b"sampler: {mcmc: {temperature: 1}}\nparams:\n  a:\n    prior: [0, 9]\n"
        b"    periodic: true\n  b:\n    prior: {dist: expon, loc: 0, scale: 1}\n",
    },
    "stan": {
        "x.csv": b"# method = sample\n# save_warmup = 1\n# num_warmup = 4\n# thin = 1\n"
        b"lp__,p.1,p.2,y\n# Diagonal elements of inverse mass matrix:\n# 1, 1\n"
        + text(TABLE, delimiter=",")
    },
    "json": {"x.json": json.dumps([{"a": [1.5, 2.5], "b": [3.5, 4.5]}] * 2).encode()},
    "npy": {"x.npy": npy(TABLE.reshape(2, 7, 4))},
    "npy records": {"x.npy": npy(np.rec.fromarrays(TABLE.T, names=NAMES))},
    "npz": {
        "x.npz/samples.npy": npy(TABLE),
        "x.npz/names.npy": npy(NAMES),
        "x.npz/weights.npy": npy(TABLE[:, 0]),
        "x.npz/lower.npy": npy(np.zeros(4)),
    },
    "npz covariance": {
        "x.npz/cov.npy": npy(np.corrcoef(TABLE.T)),
        "x.npz/mean.npy": npy(TABLE[0]),
        "x.npz/errors.npy": npy(TABLE[1]),
    },
}


def is_read(files):
    path = Path(next(iter(files)).partition("/")[0])
    if path.suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(name.partition("/")[2], data)
    else:
        for name, data in files.items():
            Path(name).write_bytes(data)
    try:
        if isinstance(found := read(path), Flow):
            return bool(np.isfinite(found.covariance).all())
        return found.rows == sum(len(p.points) for run in found.runs for p in found.pieces(run))
    except InputError:
        return False


def damaged(files, rng):
    name = rng.choice(list(files))
    return files | {name: mutated(files[name], rng)}


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_is_read_or_refused(kind):
    rng = random.Random(1)
    assert is_read(FILES[kind])
    assert sum(is_read(damaged(FILES[kind], rng)) for _ in range(80)) < 80
