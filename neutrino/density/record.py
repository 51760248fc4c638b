"""What a `.nfm` file says of its event density besides the flow. It is kept in the metadata."""

from pydantic import Field, NonNegativeInt

from nfconstraint.document import Record

KEY = "event_density"
Range = tuple[float, float]


class RateTerm(Record):
    coefficient: float
    factors: tuple[NonNegativeInt, ...] = Field(max_length=8)
    """The nuisance parameters whose distances from nominal it multiplies, with repeats."""


class Review(Record):
    """Mean ln q during training, on fitted events and on those kept apart."""

    step: int
    training: float
    validation: float


class Description(Record):
    """The flow's parameters are the nuisance parameters, the observables and the energy."""

    nominal: tuple[float, ...]
    """One value for each nuisance parameter."""
    log_rate: tuple[RateTerm, ...]
    total: float = Field(gt=0)
    simulated: tuple[Range, ...]
    support: tuple[Range, ...]
    """How far each column of a larger simulation could plausibly reach."""
    latent_support: tuple[Range, ...]
    """The same for the observables in the latent space, in the order of the flow's coordinates."""
    curve: tuple[Review, ...]
