"""Two-flavour disappearance, for NumPy and JAX alike. Units are GeV, km, rad and eV²."""

import numpy as np

from nfconstraint.arrays import Array, namespace

T2K_BASELINE = 295.0
# 1 / 4ħc. Rounding it to 1.27 would move a measured Δm² by 0.24%.
PHASE_PER_UNIT = 1.2669327


def oscillation_phase(energy: Array, dm2: Array, baseline: Array = T2K_BASELINE) -> Array:
    """Δm² L / 4E."""
    return PHASE_PER_UNIT * _array(dm2) * _array(baseline) / _array(energy)


def survival_probability(
    energy: Array, theta: Array, dm2: Array, baseline: Array = T2K_BASELINE
) -> Array:
    """1 - sin²2θ sin²(Δm² L / 4E). The arguments broadcast."""
    return 1 - (_sin(2 * _array(theta)) * _sin(oscillation_phase(energy, dm2, baseline))) ** 2


def _array(value: Array) -> Array:
    return value if hasattr(value, "__array_namespace__") else np.asarray(value)


def _sin(angle: Array) -> Array:
    return namespace(angle).sin(angle)
