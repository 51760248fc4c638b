"""The unit Gaussian restricted to an interval, accurate in both tails."""

import math

from nfconstraint.arrays import Array, log_sum_exp, namespace, special

# The Gaussian's mass beyond this many σ is zero in float64.
OUT_OF_REACH = 40.0


def _at_most(x: Array, limit: float) -> Array:
    xp = namespace(x)
    return xp.where(x < limit, x, xp.full_like(x, limit))


def close_open_ends(
    low: Array, high: Array, has_low: Array, has_high: Array
) -> tuple[Array, Array]:
    """Put each missing end out of reach. An infinite one would give NaN gradients."""
    xp = namespace(low)
    return (
        xp.where(has_low, low, _at_most(high, 0.0) - OUT_OF_REACH),
        xp.where(has_high, high, OUT_OF_REACH - _at_most(-low, 0.0)),
    )


def log_mass(low: Array, high: Array) -> Array:
    """`log(Φ(high) - Φ(low))`."""
    xp, log_ndtr = namespace(low), special(low).log_ndtr
    mirrored = low + high > 0
    near = log_ndtr(xp.where(mirrored, -low, high))
    far = log_ndtr(xp.where(mirrored, -high, low))
    # Rounding can merge the two ends when both are very far out.
    return near + xp.log(-xp.expm1(_at_most(far - near, -1e-15)))


def _lower_quantile(log_p: Array) -> Array:
    """The point below which the Gaussian has mass `exp(log_p)`, even if that mass underflows."""
    xp = namespace(log_p)
    limit = math.log(float(xp.finfo(log_p.dtype).smallest_normal)) + 1
    # Out there Φ(-t) = φ(t) / t × (1 - 1/t² + 3/t⁴ - ...), and each pass gains three digits of t².
    target = -2 * _at_most(log_p, limit) - math.log(2 * math.pi)
    square = target - xp.log(target)
    for _ in range(3):
        square = target - xp.log(square) - (2 - (5 - 74 / 3 / square) / square) / square
    usual = special(log_p).ndtri(xp.exp(-_at_most(-log_p, -limit)))
    return xp.where(log_p < limit, -xp.sqrt(square), usual)


def _quantile(log_below: Array, log_above: Array) -> Array:
    """The Gaussian quantile, from whichever tail's probability is the more precise."""
    xp = namespace(log_below)
    lower_half = log_below < log_above
    tail = _lower_quantile(xp.where(lower_half, log_below, log_above))
    return xp.where(lower_half, tail, -tail)


def confine(z: Array, low: Array, high: Array) -> Array:
    """The point of the truncated Gaussian at the same quantile as `z` of the whole one."""
    xp, log_ndtr = namespace(z), special(z).log_ndtr
    below, above = log_ndtr(z), log_ndtr(-z)

    def log_mass_below(first: Array, second: Array) -> Array:
        return log_sum_exp(xp.stack([log_ndtr(first) + above, log_ndtr(second) + below]))

    t = _quantile(log_mass_below(low, high), log_mass_below(-low, -high))
    return xp.where(t < low, low, xp.where(t > high, high, t))


def release(t: Array, low: Array, high: Array) -> Array:
    """Undo `confine`."""
    total = log_mass(low, high)
    return _quantile(log_mass(low, t) - total, log_mass(t, high) - total)
