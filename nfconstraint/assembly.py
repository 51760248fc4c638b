"""From weights to a complete model: its normalisation, mode and covariance. Imports JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, optimize

from nfconstraint.architecture import Architecture
from nfconstraint.arrays import Floats, Weights
from nfconstraint.compiling import jit
from nfconstraint.density import Density
from nfconstraint.errors import TrainingError
from nfconstraint.kinks import Evaluate, mean_hessian, profiled_covariance
from nfconstraint.model import Model
from nfconstraint.parameters import Parameters
from nfconstraint.sampling import BLOCK_ROWS

MASS_DRAWS = 2**17
SEARCH_STARTS = 4
HESSIAN_STEP = 2e-5
# Below this curvature, in units of the throws' own spread, a direction counts as flat.
FLAT = 0.05
# A range this many times that of the central 98% of the throws is no heavy tail, but a fault.
RUNAWAY = 1e5


def assemble(parameters: Parameters, architecture: Architecture, weights: Weights) -> Model:
    uncut = architecture.model_copy(update={"log_mass": 0.0})
    density = Density.invertible(parameters, uncut, weights)
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        architecture = uncut.model_copy(update={"log_mass": _log_mass_inside(density, rng)})
        draws = density.from_base(
            rng.standard_normal((max(2048, 3 * len(parameters)), len(parameters)))
        )
        _refuse_runaways(parameters, draws)
    # Shrunken draws lie near the peak of each component, which ordinary ones never do.
    near_peaks = rng.standard_normal((256, len(parameters))) * 0.05
    near_peaks[:, 0] = rng.standard_normal(256)
    starts = np.clip(np.vstack([draws, density.from_base(near_peaks)]), *parameters.limits)
    starts = starts[np.argsort(-density.log_prob(starts))[:SEARCH_STARTS]]
    with jax.enable_x64():
        evaluate = _cost(density)
        mode, hessian = _peak(evaluate, parameters, starts, draws.std(axis=0))
        if architecture.smooth:
            covariance = _covariance(hessian, draws)
        else:
            covariance = _kinked_covariance(evaluate, parameters, mode, draws)
    return Model(parameters, architecture, weights, mode, covariance)


def _refuse_runaways(parameters: Parameters, draws: Floats) -> None:
    """The spread of such throws would give no scale for the mode, and no covariance."""
    low, high = np.quantile(draws, [0.01, 0.99], axis=0)
    if not (sound := np.ptp(draws, axis=0) < RUNAWAY * (high - low)).all():
        raise _ran_away(f"in {parameters.quote(~sound)}")


def _ran_away(where: str) -> TrainingError:
    return TrainingError(
        f"the model's throws run away {where}. Check that the density falls off in every "
        "direction and give bounds where it does not, or train with another seed"
    )


def _log_mass_inside(density: Density, rng: np.random.Generator) -> float:
    """Count the draws that pass a bound. Walls need no counting: their truncation is exact."""
    parameters = density.parameters
    walls = [w for component in density.architecture.components for w in component.walls]
    ends = sum((wall.lower is not None) + (wall.upper is not None) for wall in walls)
    bounds = np.isfinite([parameters.lower, parameters.upper]).sum()
    if ends == bounds * len(density.architecture.components):
        return 0.0
    shape = (BLOCK_ROWS, len(parameters))
    blocks = (density.from_base(rng.standard_normal(shape)) for _ in range(MASS_DRAWS // shape[0]))
    inside = sum(int(parameters.contains(block).sum()) for block in blocks)
    return float(np.log(max(inside, 1) / MASS_DRAWS))


def _cost(density: Density) -> Evaluate:
    """-log q with its gradient, for use while JAX is in float64."""

    def cost(x: jax.Array, weights: Weights) -> jax.Array:
        return -Density(density.parameters, density.architecture, weights).log_prob(x[None])[0]

    weights = jax.tree.map(jnp.asarray, dict(density.weights))
    value_and_gradient = jit(jax.value_and_grad(cost))

    def evaluate(x: Floats) -> tuple[float, Floats]:
        value, gradient = value_and_gradient(x, weights)
        return float(value), np.asarray(gradient)

    return evaluate


def _peak(
    evaluate: Evaluate, parameters: Parameters, starts: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    """The lowest cost found from `starts`, and the Hessian there."""
    lower, upper = parameters.limits
    found = [minimise(evaluate, start, scale, lower, upper) for start in starts]
    mode = min(found, key=lambda x: evaluate(x)[0])
    # Differences of the exact gradient are good to nine digits, and need no second compile.
    steps = np.diag(HESSIAN_STEP * scale)
    rows = np.array([evaluate(mode + h)[1] - evaluate(mode - h)[1] for h in steps])
    rows /= np.diag((mode + steps) - (mode - steps))[:, None]
    hessian = (rows + rows.T) / 2
    # L-BFGS stops on the value, which leaves the position good to only half the digits.
    free = (mode > lower) & (mode < upper)
    scaled = (hessian * np.outer(scale, scale))[np.ix_(free, free)]
    step = np.zeros(len(mode))
    step[free] = linalg.pinvh(scaled, atol=FLAT) @ (evaluate(mode)[1] * scale)[free]
    polished = np.clip(mode - step * scale, lower, upper)
    if evaluate(polished)[0] <= evaluate(mode)[0] + 1e-10:
        mode = polished
    return parameters.wrap(mode), hessian


def minimise(
    evaluate: Evaluate,
    start: Floats,
    scale: Floats,
    lower: Floats,
    upper: Floats,
) -> Floats:
    """The nearest minimum within the bounds of a cheap function that comes with its gradient."""

    def scaled(step: Floats) -> tuple[float, Floats]:
        value, gradient = evaluate(start + step * scale)
        return value, gradient * scale

    bounds = optimize.Bounds((lower - start) / scale, (upper - start) / scale)
    options = {"maxiter": 20_000, "maxfun": 40_000, "ftol": 1e-15, "gtol": 1e-8, "maxcor": 30}
    step = optimize.minimize(
        scaled, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    inside = np.clip(start + step * scale, lower, upper)
    return np.where(step <= bounds.lb, lower, np.where(step >= bounds.ub, upper, inside))


def _covariance(hessian: Floats, draws: Floats) -> Floats:
    """The inverse Hessian. Along a flat direction, which has none, the spread of the throws."""
    scale = draws.std(axis=0)
    try:
        spread = scale[:, None] * np.linalg.cholesky(np.atleast_2d(np.corrcoef(draws.T)))
        curvatures, axes = np.linalg.eigh(spread.T @ hessian @ spread)
    except np.linalg.LinAlgError:
        raise _ran_away("along a line") from None
    factor = spread @ axes / np.sqrt(np.where(curvatures < FLAT, 1.0, curvatures))
    return factor @ factor.T


def _kinked_covariance(
    evaluate: Evaluate, parameters: Parameters, mode: Floats, draws: Floats
) -> Floats:
    covariance = np.atleast_2d(np.cov(draws.T))
    for _ in range(2):  # throws overstate the width of one peak among several
        covariance = _covariance(mean_hessian(evaluate, mode, covariance), draws)
    return profiled_covariance(evaluate, mode, covariance, parameters.limits)
