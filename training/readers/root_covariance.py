"""A covariance in a ROOT file, with the names, central values and bounds that lie beside it."""

import re
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import ChoiceError, InputError
from nfconstraint.parameters import quote_names, suggestion
from nfconstraint.training.readers.choices import Choices
from nfconstraint.training.readers.roles import NOT_A_COVARIANCE
from nfconstraint.training.readers.root import choose
from nfconstraint.training.readers.table import Matrix, given_names

MATRIX = re.compile(r"TMatrixT(Sym)?<.*|TH2[DF]")
NOT_CENTRAL = re.compile(r"(?i)err|sigma|unc(ert|$)|width|std|low|upper|lb$|ub$|min$|max$")
BEFORE_FIT, AFTER_FIT = re.compile("(?i)pre|prior|nom"), re.compile("(?i)post|best")
T2K_FLUX = "total_flux_cov"
# MaCh3 keeps many more vectors and lists than these.
ROLES = {
    "names": r"^(?!.*spline)",
    "central values": r"(?<!flat_)prior|nom|central|mean|best|value|params$",
    "lower bounds": r"^(?!.*knot).*(lb$|low|min$)",
    "upper bounds": r"^(?!.*knot).*(ub$|upper|up$|high|max$)",
    "flat priors": r"flat_?prior",
}


def find_matrix(path: Path, classes: dict[str, str]) -> str | None:
    """A histogram counts only if its name says that it is a covariance."""
    found = [key for key, kind in classes.items() if MATRIX.fullmatch(kind)]
    found = [key for key in found if not NOT_A_COVARIANCE.search(key.rpartition("/")[2])]
    matrices = [key for key in found if classes[key].startswith("TMatrix")]
    for candidates in (matrices, found):
        if named := [key for key in candidates if "cov" in key.lower()]:
            return choose(path, "covariances", named)
    return choose(path, "matrices", matrices) if matrices else None


def elements(matrix: Any) -> Floats:
    if matrix.classname.startswith("TH2"):
        return np.array(matrix.values(), dtype=float)
    shape = matrix.member("fNrows"), matrix.member("fNcols")
    numbers = np.array(matrix.member("fElements"), dtype=float)
    if numbers.size == shape[0] * shape[1]:
        return numbers.reshape(shape)
    full = np.empty(shape)  # a symmetric matrix is stored as its upper triangle
    rows, columns = np.triu_indices(shape[0])
    full[rows, columns] = full[columns, rows] = numbers
    return full


def axis_labels(matrix: Any) -> list[str] | None:
    labels = matrix.axis(0).labels() if matrix.classname.startswith("TH2") else None
    return list(map(str, labels)) if labels else None


def read_root_covariance(path: Path, folder: Any, key: str, choices: Choices) -> Matrix:
    covariance = elements(folder[key])
    beside = _Neighbours(path, folder, key, len(covariance))
    names = choices.names or axis_labels(folder[key]) or beside.names()
    bins = {} if names else beside.binning()
    names = names or [f"{axis}_{i}" for axis, edges in bins.items() for i in range(len(edges) - 1)]
    central = None
    if isinstance(choices.central, str):
        central = beside.named(choices.central)
    elif choices.central is None or hasattr(choices.central, "keys"):
        central = beside.vector("central values")
    if central is None and choices.central is None and key == T2K_FLUX:
        central = np.ones(len(covariance))
        beside.notes.append("The T2K flux covariance is fractional: its central values are 1.")
    matrix = Matrix(
        path=path,
        format=f"ROOT covariance {key}",
        columns=given_names(names or None, len(covariance), path, key.rpartition("/")[2]),
        covariance=covariance,
        central=central,
        name=key,
        central_source=choices.central if isinstance(choices.central, str) else None,
        notes=beside.notes,
        metadata={"bin edges": bins} if bins else {},
    )
    matrix.limit(matrix.columns, beside.vector("lower bounds"), beside.vector("upper bounds"))
    if (flat := beside.vector("flat priors")) is not None:
        matrix.set_aside((matrix.columns[i] for i in np.flatnonzero(flat)), "their priors are flat")
    return matrix


class _Neighbours:
    """The other objects in a matrix's folder."""

    def __init__(self, path: Path, folder: Any, key: str, size: int) -> None:
        self._path, self._folder, self._key, self._size = path, folder, key, size
        self._classes = {
            other: kind
            for other, kind in folder.classnames(cycle=False).items()
            if other.rpartition("/")[0] == key.rpartition("/")[0]
        }
        self.notes: list[str] = []

    def _of_kind(self, *kinds: str) -> list[str]:
        return [key for key, kind in self._classes.items() if kind.startswith(kinds)]

    def _choose(self, role: str, sizes: dict[str, int]) -> str | None:
        """The one with this role whose name begins most like the matrix's."""
        found = [key for key in sizes if re.search(ROLES[role], key.lower().rpartition("/")[2])]
        if role == "central values":
            found = [key for key in found if not NOT_CENTRAL.search(key.rpartition("/")[2])]
            if AFTER_FIT.search(self._key):
                found = [key for key in found if not BEFORE_FIT.search(key)]
            elif BEFORE_FIT.search(self._key):
                found = [key for key in found if not AFTER_FIT.search(key)]
        if not found:
            return None
        words = {key: re.findall("[A-Z]*[^A-Z_/]*", key) for key in [*found, self._key]}
        likeness = {key: len(commonprefix([words[key], words[self._key]])) for key in found}  # noqa: RUF071
        best = [key for key in found if likeness[key] == max(likeness.values())]
        # Nothing tells whether a matrix beside both a prior and a best fit is from the fit.
        if role == "names" or all(map(BEFORE_FIT.search, best)):
            best = [key for key in best if re.search("name|prior", key.lower())] or best
        if len(best) > 1:
            option = {"names": "--names", "central values": "--central"}.get(role)
            doubt = f"{self._path}: the {role} of {self._key!r} could be {quote_names(best)}"
            raise ChoiceError(f"{doubt}; give {option}") if option else InputError(doubt)
        if sizes[best[0]] != self._size:
            raise InputError(
                f"{self._path}: {best[0]!r} has {sizes[best[0]]} {role}, but {self._key!r} has "
                f"{self._size} rows"
            )
        self.notes.append(f"{role.capitalize()}: {best[0]!r}.")
        return best[0]

    def _vectors(self) -> dict[str, Floats]:
        return {
            key: np.array(self._folder[key].member("fElements"), dtype=float)
            for key in self._of_kind("TVectorT")
        }

    def vector(self, role: str) -> Floats | None:
        vectors = self._vectors()
        key = self._choose(role, {key: len(vector) for key, vector in vectors.items()})
        return None if key is None else vectors[key]

    def named(self, key: str) -> Floats:
        if key not in (vectors := self._vectors()):
            raise InputError(f"{self._path} has no vector {key!r}{suggestion(key, vectors)}")
        return vectors[key]

    def names(self) -> list[str] | None:
        lists = {key: list(self._folder[key]) for key in self._of_kind("TObjArray", "TList")}
        key = self._choose("names", {key: len(items) for key, items in lists.items()})
        if key is None:
            return None
        return [str(item if isinstance(item, str) else item.member("fName")) for item in lists[key]]

    def binning(self) -> dict[str, list[float]]:
        """The edges of each axis, in the file's order, if their bins are the matrix's rows."""
        bins = {
            key.removesuffix("_bins"): self._folder[key].edges().tolist()
            for key in self._of_kind("TAxis")
        }
        if sum(len(edges) - 1 for edges in bins.values()) != self._size:
            return {}
        self.notes.append("The parameters are named after the file's axes and numbered by bin.")
        return bins
