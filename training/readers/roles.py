"""The columns of a plain table that are not parameters, told by their names."""

import re

from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names
from nfconstraint.training.chain import Values
from nfconstraint.training.readers.table import Table

_LOG = "(minus|neg|negative|m|n)?(2|two|twice)?(log|ln)"
WEIGHT = "(sample|importance|posterior|event|re)?(weights?|wgts?|wts?)|multiplicit(y|ies)"
LOG_WEIGHT = "(log|ln)(weights?|wt|wgt)"
RIVAL = "other weights"
CHAIN = "(chain|walker)(id|index|number)?"
# The samples follow the posterior, so it comes before the likelihood.
VALUES = (
    f"{_LOG}(post|posterior|prob|probability|p|density)|lp",
    f"{_LOG}(l|lik|like|likelihood)|(2|two|twice)?nll|llh",
    "chi(2|sq|square|squared)|χ[2²]",
)
PRIOR = f"{_LOG}prior"
BOOKKEEPING = (
    r"step(time|number)?|iter(ation)?|draw|index(level\d+)?|unnamed\d+|accprob|accept(ed|ance)"
)


def named(columns: list[str], pattern: str) -> list[str]:
    """The columns that match, whatever their case, spaces and punctuation."""
    return [name for name in columns if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower()))]


def assign_roles(table: Table) -> Table:
    columns = [name for name in table.columns if name not in table.unused]
    table.weight = next(iter(named(columns, WEIGHT)), None)
    table.log_weight = None if table.weight else next(iter(named(columns, LOG_WEIGHT)), None)
    table.set_aside(named(columns, WEIGHT), RIVAL)
    table.set_aside(named(columns, LOG_WEIGHT), "the weights in another form")
    if len(chains := named(columns, CHAIN)) > 1:
        raise InputError(f"{table.path} numbers its chains in {quote_names(chains)}: keep one")
    table.chain = next(iter(chains), None)
    values = [name for pattern in VALUES for name in named(columns, pattern)]
    table.value, table.values = next(iter(values), None), Values.UNKNOWN_CONVENTION
    table.set_aside([*values, *named(columns, PRIOR)], "likelihood or prior terms")
    table.set_aside(named(columns, BOOKKEEPING), "the sampler's bookkeeping")
    return table
