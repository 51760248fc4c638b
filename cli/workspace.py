"""`nfconstraint fit` and `nfconstraint cls`"""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from nfconstraint.cli.arguments import option, seed_option, whole_number
from nfconstraint.cli.terminal import progress_bar
from nfconstraint.errors import InputError

if TYPE_CHECKING:
    from nfconstraint.adapters.pyhf import Model, Workspace

LONGEST_MESSAGE = 300
MINUIT = {"strategy": 1, "tolerance": 1e-3}

WorkspaceFile = Annotated[
    Path,
    typer.Argument(
        metavar="WORKSPACE", help="A pyhf workspace. Its model files are relative to its folder."
    ),
]
Patches = Annotated[
    list[Path] | None, option("FILE", "A JSON patch to apply first.", "--patch", "-p")
]
Measurement = Annotated[str | None, option("NAME", "The measurement, if there are several.")]


def fit(workspace: WorkspaceFile, patch: Patches = None, measurement: Measurement = None) -> None:
    """Fit a pyhf workspace with flow constraints. Prints values and HESSE errors as JSON."""
    # A workspace without its signal names a parameter of interest that it does not have.
    model, data = model_and_data(workspace, patch, measurement, poi_name=None)
    import pyhf

    pyhf.set_backend("jax", pyhf.optimize.minuit_optimizer(**MINUIT))
    with _explained("the fit failed"), progress_bar("Fitting"):
        found, twice_nll, result = pyhf.infer.mle.fit(
            data, model, return_uncertainties=True, return_fitted_val=True, return_result_obj=True
        )
    # Minuit's errors mean nothing where it had to force the Hessian to be positive.
    if not (accurate := result.minuit.accurate):
        print("Warning: HESSE is not accurate, so the errors are null", file=sys.stderr)
    parameters = {
        name: {"value": value, "error": error if accurate else None}
        for name, (value, error) in zip(model.config.par_names, found.tolist(), strict=True)
    }
    print(json.dumps({"parameters": parameters, "twice_nll": float(twice_nll)}, indent=2))


def cls(
    workspace: WorkspaceFile,
    patch: Patches = None,
    measurement: Measurement = None,
    test_poi: Annotated[float, option("MU", "The signal strength to test.")] = 1.0,
    toys: Annotated[
        int | None,
        option("N", "Use this many toys, and not asymptotic formulae.", parser=whole_number),
    ] = None,
    seed: Annotated[int | None, seed_option("Makes the toys repeatable.", max=2**32 - 1)] = None,
    optimizer: Annotated[
        Literal["scipy", "minuit"], option("NAME", "pyhf's optimiser: scipy or minuit.")
    ] = "scipy",
) -> None:
    """Test a signal in a pyhf workspace with flow constraints. Prints CLs as JSON.

    CLs_exp is the expected band from -2σ to +2σ.
    """
    model, data = model_and_data(workspace, patch, measurement)
    import numpy as np
    import pyhf

    if (poi := model.config.poi_index) is None:
        raise InputError(f"{workspace}: the measurement has no parameter of interest")
    low, high = model.config.suggested_bounds()[poi]
    if not low <= min(0, test_poi) <= max(0, test_poi) <= high or math.isnan(test_poi):
        raise InputError(
            f"the bounds of {model.config.poi_name!r}, [{low:g}, {high:g}], must hold both 0 and "
            f"--test-poi {test_poi:g}"
        )
    options: dict[str, Any] = {"test_stat": "qtilde" if low == 0 else "q"}
    if toys:
        np.random.seed(seed)  # noqa: NPY002 - pyhf draws from the global generator
        options |= {"calctype": "toybased", "ntoys": toys, "track_progress": sys.stderr.isatty()}
    if optimizer == "scipy":
        pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-9))
    else:
        pyhf.set_backend("jax", pyhf.optimize.minuit_optimizer(**MINUIT))
    # pyhf has its own bar for toys.
    with _explained("the test failed"), nullcontext() if toys else progress_bar("Fitting"):
        observed, band = pyhf.infer.hypotest(
            test_poi, data, model, return_expected_set=True, **options
        )
    if not np.isfinite([observed, *band]).all():
        remedy = ": use more toys" if toys else ""
        raise InputError(f"CLs is undefined, as the background's p-value is zero{remedy}")
    result = {"CLs_obs": float(observed), "CLs_exp": [float(value) for value in band]}
    print(json.dumps(result | {"test_stat": options["test_stat"]}, indent=2))


def read_workspace(path: Path) -> "Workspace":
    spec = _read_json(path)
    from nfconstraint.adapters.pyhf import Workspace

    with _explained(f"{path} is not a valid workspace"):
        return Workspace(spec, base_dir=path.expanduser().parent)


def model_and_data(
    path: Path, patch_files: list[Path] | None, measurement: str | None, **options: Any
) -> tuple["Model", list[float]]:
    patches = [_read_json(file) for file in patch_files or ()]
    for file, patch in zip(patch_files or (), patches, strict=True):
        if not (isinstance(patch, list) and all(isinstance(step, dict) for step in patch)):
            raise InputError(f"{file} is not a JSON patch, which is a list of operations")
    workspace = read_workspace(path)
    names = workspace.measurement_names
    if measurement not in names and (measurement is not None or len(names) > 1):
        raise InputError(f"{path}: choose one of {names} with --measurement")
    with _explained(f"cannot build the model of {path}"), progress_bar("Building the model"):
        model = workspace.model(measurement, patches=patches, **options)
    for channel, bins in model.config.channel_nbins.items():
        counts = workspace.observations.get(channel, ())
        if len(counts) != bins or min(counts) < 0:
            raise InputError(
                f"{path}: the channel {channel!r} needs {bins} observed counts, 0 or more"
            )
    return model, workspace.data(model)


def _read_json(path: Path) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}")

    try:
        return json.loads(path.expanduser().read_bytes(), parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """pyhf's errors as ours. They share no base class, and it logs some with a traceback too."""
    import logging

    import jsonpatch
    import jsonpointer
    from pyhf import exceptions

    known = [getattr(exceptions, name) for name in exceptions.__all__]
    known += [jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, ValueError]
    logging.getLogger("pyhf").setLevel(logging.CRITICAL)
    try:
        yield
    except InputError:
        raise
    except exceptions.InvalidSpecification as error:
        reason = error.parent.message[:LONGEST_MESSAGE]
        raise InputError(f"{what}: {error.path or 'top level'}: {reason}") from None
    except exceptions.SchemaNotFound:
        raise InputError(f"{what}: pyhf does not know its version") from None
    except tuple(known) as error:
        raise InputError(f"{what}: {str(error)[:LONGEST_MESSAGE]}") from None
