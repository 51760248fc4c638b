"""The unit Gaussian restricted to an interval, accurate in both tails."""

from nfconstraint.arrays import Array, namespace, special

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


def _quantile(below: Array, above: Array) -> Array:
    """The Gaussian quantile, from whichever tail's probability is the more precise."""
    xp = namespace(below)
    lower_half = below < above
    smallest = float(xp.finfo(below.dtype).smallest_normal)
    tail = special(below).ndtri(-_at_most(-xp.where(lower_half, below, above), -smallest))
    return xp.where(lower_half, tail, -tail)


def confine(z: Array, low: Array, high: Array) -> Array:
    """The point of the truncated Gaussian at the same quantile as `z` of the whole one."""
    xp, ndtr = namespace(z), special(z).ndtr
    below, above = ndtr(z), ndtr(-z)
    t = _quantile(ndtr(low) * above + ndtr(high) * below, ndtr(-low) * above + ndtr(-high) * below)
    return xp.where(t < low, low, xp.where(t > high, high, t))


def release(t: Array, low: Array, high: Array) -> Array:
    """Undo `confine`."""
    xp = namespace(t)
    total = log_mass(low, high)
    return _quantile(xp.exp(log_mass(low, t) - total), xp.exp(log_mass(t, high) - total))
