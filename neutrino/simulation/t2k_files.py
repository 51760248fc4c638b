"""The files of T2K's 2020 flux release."""

import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.neutrino.simulation.flux import (
    BEAMS,
    DETECTORS,
    FLAVOURS,
    Flux,
    FluxRelease,
    flux_key,
)
from nfconstraint.training.readers.layout import lines
from nfconstraint.training.readers.root import open_root
from nfconstraint.training.readers.root_covariance import T2K_FLUX, elements

# The release gives every bin's flux per 50 MeV, whatever its width.
PER_GEV = 20
# The text files have three digits.
SAME_FLUX = 0.01
TEXT_ROW = re.compile(r"\s*\d+\s+([\d.]+)\s*-\s*([\d.]+)" + r"\s+([\d.]+(?:[eE][-+]?\d+)?)" * 4)

Fluxes = dict[str, Flux]


def read_t2k_flux(files: PathLike | Iterable[PathLike]) -> FluxRelease:
    """From the release's folder, or from its covariance file and any of its flux files."""
    fluxes: Fluxes = {}
    origins: dict[str, Path] = {}
    covariances = []
    given = [files] if isinstance(files, str | os.PathLike) else list(files)
    for path in _paths(given):
        found, binned = _root(path) if path.suffix.lower() == ".root" else (_text(path), None)
        covariances += [binned] if binned else []
        for key, flux in found.items():
            first = fluxes.setdefault(key, flux)
            origin = origins.setdefault(key, path)
            if not np.allclose(
                flux.integrals(first.edges), first.integrals(first.edges), SAME_FLUX
            ):
                raise InputError(f"{origin} and {path} hold different {key} fluxes: give only one")
    if len(covariances) != 1 or not fluxes:
        found_in = ", ".join(map(str, given)) or "an empty list"
        raise InputError(
            "give the release's folder, or one T2K flux covariance and its fluxes, such as "
            "t2kflux_2020_covariance.root and t2kflux_2020_plus250kA_nominal.root: "
            f"found {len(covariances)} of the first and {len(fluxes)} of the second in {found_in}"
        )
    return FluxRelease(fluxes, *covariances[0])


def _paths(files: list[PathLike]) -> list[Path]:
    """ROOT files come first, as they have more digits."""
    paths: list[Path] = []
    for file in files:
        if (path := Path(file).expanduser()).is_dir():
            paths += [*path.glob("[!.]*.root"), *path.glob("[!.]*kA*.txt")]
        elif not path.is_file():
            raise InputError(f"{path} is not found")
        elif path.stem != "README":  # a list of all the release's files holds it
            paths.append(path)
    distinct = {path.resolve(): path for path in paths}.values()
    return sorted(distinct, key=lambda path: (path.suffix.lower() != ".root", path))


def _root(path: Path) -> tuple[Fluxes, tuple[dict[str, Any], Any] | None]:
    """The file's fluxes, and the binnings with their covariance if it has those."""
    with open_root(path) as folder:
        fluxes: Fluxes = {}
        for detector in DETECTORS:
            if f"enu_{detector}_numu" in folder:
                histograms = [folder[f"enu_{detector}_{own}"].to_numpy() for own in FLAVOURS]
                values = [contents for contents, _ in histograms]
                fluxes |= _named(detector, histograms[0][1], values)
        if T2K_FLUX not in folder:
            return fluxes, None
        keys = [flux_key(*key) for key in product(DETECTORS, BEAMS, FLAVOURS)]
        binnings = {key: folder[f"{key}_bins"].edges() for key in keys}
        covariance = elements(folder[T2K_FLUX])
    if (bins := sum(len(edges) - 1 for edges in binnings.values())) != len(covariance):
        raise InputError(f"{path} has {bins} bins, but a covariance of {len(covariance)} rows")
    return fluxes, (binnings, covariance)


def _text(path: Path) -> Fluxes:
    detectors = set(re.split(r"[\W_]", path.stem.lower())) & set(DETECTORS)
    if len(detectors) != 1:
        raise InputError(f"{path}: a flux table's name must say its detector, nd280 or sk")
    rows = []
    for number, text in lines(path):
        if row := TEXT_ROW.fullmatch(text.rstrip()):
            rows.append(row.groups())
        elif rows:
            raise InputError(f"{path}, line {number} is not a bin, its energies and four fluxes")
    table = np.array(rows, float).reshape(-1, 6).T
    if not rows or table[0, 0] or (table[0, 1:] != table[1, :-1]).any():
        raise InputError(f"{path} is not a whole flux table of the T2K release")
    return _named(detectors.pop(), np.append(table[0], table[1, -1]), table[2:])


def _named(detector: str, edges: Any, values: Any) -> Fluxes:
    """The beam is told by its main flavour, so that a renamed file is still read rightly."""
    fluxes = [Flux(edges, PER_GEV * own) for own in values]
    beam = "numode" if fluxes[0].total > fluxes[1].total else "anumode"
    return {flux_key(detector, beam, own): flux for own, flux in zip(FLAVOURS, fluxes, strict=True)}
