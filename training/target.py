"""The likelihood to be learned, with its sign convention and what is known about it."""

import copy
import inspect
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError, NFConstraintError, TrainingError
from nfconstraint.files import PathLike
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.training.likelihood import FACTORS, Likelihood
from nfconstraint.training.sources.gundam import gundam_arguments
from nfconstraint.training.sources.minuit import minuit_arguments
from nfconstraint.training.sources.program import Program
from nfconstraint.training.sources.pyhf import pyhf_arguments

Function = Callable[[Floats], Any]


class Target:
    """A likelihood over named parameters.

    Give exactly one of `nll` (-ln L), `chi2` (-2 ln L) and `log_likelihood` (ln L). It takes an
    array in the order of `names`. It is never called outside the bounds.

    Args:
        start: Where to begin looking for the best fit. Several rows look in several places.
        lower, upper: Bounds, as a list, a mapping by name or one number for all.
        periodic: The names whose bounds are the two ends of one period.
        gradient: The gradient of the function given, or True if that function returns
            `(value, gradient)`.
        vectorized: Whether the function also takes many points, as an array of shape (N, D).
        best_fit, covariance: The result of a finished fit. It is checked, and saves many calls.
        nonlinear: The parameters that get the flexible part of the model. By default, training
            chooses them.
    """

    def __init__(
        self,
        *,
        names: Iterable[str],
        nll: Function | None = None,
        chi2: Function | None = None,
        log_likelihood: Function | None = None,
        start: Any = None,
        lower: Any = None,
        upper: Any = None,
        periodic: Iterable[str] = (),
        gradient: Function | bool | None = None,
        vectorized: bool = False,
        best_fit: Any = None,
        covariance: ArrayLike | None = None,
        nonlinear: Iterable[str] | None = None,
    ) -> None:
        offered = {"nll": nll, "chi2": chi2, "log_likelihood": log_likelihood}
        given = {name: function for name, function in offered.items() if function is not None}
        if len(given) != 1:
            raise InputError(
                "give exactly one of nll= (-ln L), chi2= (-2 ln L) and log_likelihood= (ln L)"
            )
        ((convention, function),) = given.items()
        if not callable(function):
            raise InputError(f"{convention} must be a function, not {type(function).__name__}")
        if not (gradient is None or isinstance(gradient, bool) or callable(gradient)):
            raise InputError(f"gradient must be a function or True, not {type(gradient).__name__}")
        if start is None and best_fit is None:
            raise InputError("give start=, a point where the likelihood is finite, or best_fit=")

        self.parameters = parameters = Parameters(names, lower, upper, periodic)
        self.likelihood = Likelihood(
            parameters, function, FACTORS[convention], gradient or False, vectorized
        )
        self.start = self._rows(*((best_fit, "best_fit") if start is None else (start, "start")))
        self.best_fit = self.covariance = self.nonlinear = None
        if best_fit is not None:
            self.best_fit, *others = self._rows(best_fit, "best_fit")
            if others:
                raise InputError("best_fit must be one point; give several as rows of start")
        if covariance is not None:
            self.covariance = Gaussian(parameters.names, self.start[0], covariance).covariance
        if nonlinear is not None:
            self.nonlinear = tuple(parameters.names[i] for i in parameters.positions(nonlinear))

    def _rows(self, given: Any, what: str) -> Floats:
        parameters = self.parameters
        rows = np.atleast_2d(parameters.as_points(given, what))
        lower, upper = parameters.limits
        if not len(rows):
            raise InputError(f"{what} has no rows")
        if (outside := (rows < lower) | (rows > upper) | np.isinf(rows)).any():
            names = parameters.quote(np.asarray(outside.any(axis=0)))
            raise InputError(f"{what} is outside the bounds of {names}")
        return frozen(rows)

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters.names

    @classmethod
    def from_minuit(cls, minuit: Any, **options: Any) -> "Target":
        """The cost function of an `iminuit.Minuit`, over its free parameters.

        Its limits, `errordef` and gradient are used, and so is its result if it has a valid one.
        `options` are further arguments of `Target`, such as `periodic`.
        """
        return cls(**_amended(minuit_arguments(minuit), options))

    @classmethod
    def from_pyhf(
        cls,
        workspace: Any,
        measurement: str | None = None,
        *,
        modifier_settings: dict[str, Any] | None = None,
        **options: Any,
    ) -> "Target":
        """A pyhf workspace's likelihood for its observed data, over its free parameters.

        Gradients come from JAX. `modifier_settings` are pyhf's, such as interpolation codes.
        `options` are further arguments of `Target`.
        """
        arguments = pyhf_arguments(workspace, measurement, modifier_settings)
        return cls(**_amended(arguments, options))

    @classmethod
    def from_gundam(cls, sampler: Any, **options: Any) -> "Target":
        """An object with the four members through which GUNDAM is driven from Python.

        They are `get_parameter_names`, `inject_params_and_compute_likelihood`, which gives -ln L,
        `postfit_parameter_values` and `postfit_covariance_matrix`. Such an object can seldom be
        pickled, so give `train` a function that calls this. `options` are further arguments of
        `Target`, such as `lower` and `upper`.
        """
        return cls(**gundam_arguments(sampler) | options)

    @classmethod
    def from_program(
        cls,
        command: PathLike | Sequence[PathLike],
        *,
        returns: str,
        gradient: bool = False,
        **options: Any,
    ) -> "Target":
        """A program that reads a point from each line of its input, and prints a line in answer.

        Args:
            command: The program and its arguments. No shell reads it.
            returns: What it prints: "nll", "chi2" or "log_likelihood".
            gradient: Whether the gradient of that follows on the same line.
            options: Further arguments of `Target`: at least `names` and `start`.
        """
        if returns not in FACTORS:
            raise InputError(f"returns must be 'nll', 'chi2' or 'log_likelihood', not {returns!r}")
        options[returns] = Program(command, bool(gradient))
        return cls(**options, gradient=bool(gradient), vectorized=False)

    def outline(self) -> "Target":
        """Everything but the functions, which may not be able to leave their process."""
        outline, own = copy.copy(self), self.likelihood
        outline.likelihood = Likelihood.absent(self.parameters, own.has_gradient, own.vectorized)
        return outline

    def __repr__(self) -> str:
        gradients = "with" if self.likelihood.has_gradient else "without"
        return f"<Target of {len(self.names)} parameters, {gradients} gradients>"


def _amended(arguments: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Bounds given by name leave the other parameters the bounds that they had."""
    amended = arguments | options
    for side in ("lower", "upper"):
        if hasattr(amended[side], "keys"):
            own = dict(zip(amended["names"], arguments[side], strict=False))
            amended[side] = own | dict(amended[side])
    return amended


Source = Target | Callable[[], Target]


def built(source: Source) -> Target:
    if isinstance(source, Target):
        return source
    try:
        inspect.signature(source).bind()
    except TypeError:
        raise InputError(
            "train takes a Target, or a function without arguments that makes one. For a "
            "likelihood, write Target(nll=function, names=names, start=start)"
        ) from None
    try:
        target = source()
    except NFConstraintError:
        raise
    except Exception:
        raise TrainingError(f"making the Target failed:\n{traceback.format_exc()}") from None
    if not isinstance(target, Target):
        raise InputError(f"the function must return a Target, not {type(target).__name__}")
    return target
