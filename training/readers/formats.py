"""Which reader a file needs, told by its contents and not by its name."""

import re
import zipfile
from pathlib import Path

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.readers import arviz, getdist, gundam, mach3
from nfconstraint.training.readers.choices import Choices
from nfconstraint.training.readers.cobaya import is_cobaya, read_cobaya
from nfconstraint.training.readers.emcee import is_emcee, read_emcee
from nfconstraint.training.readers.hdf5 import open_hdf5
from nfconstraint.training.readers.layout import find_layout
from nfconstraint.training.readers.npz import read_numpy
from nfconstraint.training.readers.parquet import read_parquet
from nfconstraint.training.readers.posteriordb import read_posteriordb
from nfconstraint.training.readers.roles import assign_roles
from nfconstraint.training.readers.root import TREES, choose, open_root, read_tree
from nfconstraint.training.readers.root_covariance import MATRIX, find_matrix, read_root_covariance
from nfconstraint.training.readers.stan import is_stan, read_stan
from nfconstraint.training.readers.table import Matrix, Table, reading
from nfconstraint.training.readers.text import read_text
from nfconstraint.training.readers.text_covariance import is_covariance, read_text_covariance

NOT_READ = {
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "is compressed: unpack it first",
    rb"\x80[\x02-\x05]": "is a pickle, which could run code: save the samples as NPZ or CSV",
    rb"CDF[\x01\x02\x05]": "is netCDF 3, which has no groups: save it with ArviZ's to_netcdf",
    rb"\xd0\xcf\x11\xe0": "is a spreadsheet: save it as CSV",
    rb"%PDF": "is a PDF document, not a chain or a covariance",
    rb"version https://git-lfs": "is a Git LFS pointer: fetch the file with git lfs pull",
    rb"(\xef\xbb\xbf)?\s*\{": "is a JSON object, not a chain or a covariance",
}


@np.errstate(all="ignore")  # what is not finite is refused later, by name
def read_file(path: Path, choices: Choices, covariance: bool) -> Table | Matrix:
    """With `covariance`, a file that holds both a chain and a covariance gives the latter."""
    with path.open("rb") as file:
        if not file.seekable():
            raise InputError(f"{path} is a pipe, but is read more than once: save it as a file")
        head = file.read(256)
    for signature, problem in NOT_READ.items():
        if re.match(signature, head):
            raise InputError(f"{path} {problem}")
    read = next(reader for signature, reader in READERS.items() if re.match(signature, head))
    return read(path, choices, covariance)


def _root(path: Path, choices: Choices, covariance: bool) -> Table | Matrix:
    with open_root(path) as folder:
        classes = folder.classnames(cycle=False)
        trees = [] if covariance else [key for key in classes if classes[key] in TREES]
        key = choices.object
        if key is None:
            key = next((key for key in (mach3.TREE, gundam.CHAIN) if key in trees), None)
        if key is None and gundam.POST_FIT in classes:
            choices.refuse(["names"], "a GUNDAM fit, which has names")
            return gundam.read_gundam_fit(path, folder)
        if key is None:
            # A tree of one entry holds settings.
            long = [key for key in trees if folder[key].num_entries > 1]
            key = choose(path, "trees", long) if long else find_matrix(path, classes)
        if key is None and not trees:
            found = quote_names(f"{name} ({kind})" for name, kind in classes.items()) or "nothing"
            raise InputError(f"{path} has no tree of samples and no covariance; it holds {found}")
        key = key or choose(path, "trees", trees)
        if key not in classes:
            raise InputError(f"{path} has no {key!r}{suggestion(key, classes)}")
        if MATRIX.fullmatch(classes[key]):
            return read_root_covariance(path, folder, key, choices)
        if classes[key] not in TREES:
            raise InputError(f"{path}: {key!r} is a {classes[key]}, neither a tree nor a matrix")
        if key.startswith("FitterEngine/fit/"):
            return gundam.read_gundam_chain(path, folder, key, choices.names)
        choices.refuse(["names"], "a tree, which has names: use --rename")
        if key == mach3.TREE and "LogL" in folder[key].keys():  # noqa: SIM118
            return mach3.read_mach3(path, folder)
        return read_tree(path, folder, key)


def _hdf5(path: Path, choices: Choices, covariance: bool) -> Table:
    with open_hdf5(path) as file:
        groups = [key for key in file if key == arviz.GROUP or is_emcee(file[key])]
        if choices.object is None and not groups:
            raise InputError(
                f"{path} has neither ArviZ's group 'posterior' nor an emcee chain; it holds "
                f"{quote_names(file) or 'nothing'}"
            )
        key = choices.object or choose(path, "chains", groups)
        if key not in file:
            raise InputError(f"{path} has no group {key!r}{suggestion(key, list(file))}")
        if not hasattr(file[key], "items"):
            raise InputError(f"{path}: {key!r} is a bare array, not a group: save it as NPZ")
        if is_emcee(file[key]):
            return read_emcee(path, file[key], choices.names)
        choices.refuse(["names"], "an ArviZ file, which has names: use --rename")
        return arviz.read_arviz(path, file, key)


def _zip(path: Path, choices: Choices, covariance: bool) -> Table | Matrix:
    with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    if any(name.endswith(".npy") for name in members):
        return read_numpy(path, choices, covariance)
    if len(members) == 1 and members[0].endswith(".json"):
        return _json(path, choices, covariance, members[0])
    if {"xl/workbook.xml", "content.xml"} & set(members):
        raise InputError(f"{path} is a spreadsheet: save it as CSV")
    raise InputError(
        f"{path} is an archive of {quote_names(members) or 'nothing'}: unpack it first"
    )


def _json(path: Path, choices: Choices, covariance: bool, member: str | None = None) -> Table:
    choices.refuse(["names", "object"], "draws in JSON")
    return read_posteriordb(path, member)


def _parquet(path: Path, choices: Choices, covariance: bool) -> Table:
    choices.refuse(["names", "object"], "a Parquet table")
    return read_parquet(path)


def _text(path: Path, choices: Choices, covariance: bool) -> Table | Matrix:
    choices.refuse(["object"], "a text file")
    paramnames = getdist.beside(path, ".paramnames") if path.suffix.lower() == ".txt" else None
    with reading(path, "a text table"):
        layout = find_layout(path, named=bool(choices.names or paramnames))
        if covariance or is_covariance(layout):
            return read_text_covariance(layout, choices.names)
        if choices.names is None:
            if is_cobaya(layout) and (getdist.beside(path, ".updated.yaml") or not paramnames):
                return read_cobaya(layout)
            if paramnames:
                return getdist.read_getdist(layout, paramnames)
            if is_stan(layout):
                return read_stan(layout)
        table = assign_roles(read_text(layout, choices.names))
        getdist.add_ranges(table)
        return table


READERS = {
    rb"root\x00": _root,
    rb"\x89HDF": _hdf5,
    rb"PK(\x03\x04|\x05\x06)": _zip,
    rb"\x93NUMPY": read_numpy,
    rb"PAR1\x15": _parquet,
    rb"(\xef\xbb\xbf)?\s*\[\s*\{": _json,
    rb"": _text,
}
