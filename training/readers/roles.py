"""What a column, an array or a matrix holds, told by its name."""

import re
from itertools import islice

from nfconstraint.errors import InputError
from nfconstraint.parameters import quote_names
from nfconstraint.training.chain import Values
from nfconstraint.training.readers.table import Table

_LOG = "(minus|neg|negative|m|n)?(2|two|twice)?(log|ln)"
WEIGHT = "(sample|importance|posterior|event|re)?(weights?|wgts?|wts?)|mult(iplicit(y|ies))?"
LOG_WEIGHT = "(log|ln)(weights?|wt|wgt)"
# Parameters go by these names too.
PERHAPS_WEIGHT = r"(log|ln)?w|\w*(weight|wgt)\D*|freq(uency)?|prob(ability)?"
REPEATS = "counts?|n?repeats?"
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
    r"step(time|number)?|iter(ation)?|draw|indexlevel\d+|unnamed\d+|accprob|accept(ed|ance)"
)

# What may stand beside a covariance.
EXTRAS = {
    "central": "(central|best|bestfit|prior|nominal)(values?)?|means?|values?|cent(re|er)|mode",
    "lower": "(lower|low|min)(bounds?|limits?)?|lb",
    "upper": "(upper|high|max)(bounds?|limits?)?|ub",
    "error": "errors?|sigmas?|uncertaint(y|ies)|std",
}
NOT_A_COVARIANCE = re.compile(r"(?i)corr|inv|hess(ian)?$|fisher$|precision|chol")


def named(columns: list[str], pattern: str) -> list[str]:
    """The columns that match, whatever their case, spaces and punctuation."""
    return [name for name in columns if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower()))]


def extras(names: list[str]) -> dict[str, str]:
    """From each role in `EXTRAS` to the first of `names` that has it."""
    return {role: found[0] for role, text in EXTRAS.items() if (found := named(names, text))}


def assign_roles(table: Table) -> Table:
    """Find the columns of a plain table that are not parameters."""
    if labels := named([name for name, why in table.unused.items() if why], CHAIN):
        table.notes.append(f"{labels[0]!r} holds no numbers, so all rows are taken as one chain.")
    columns = [name for name in table.columns if name not in table.unused]
    if named(columns, "chi1|χ1"):  # the second of a numbered pair is no χ²
        columns = [name for name in columns if not named([name], "chi2|χ2")]
    table.weight = next(iter(named(columns, WEIGHT)), None)
    table.log_weight = None if table.weight else next(iter(named(columns, LOG_WEIGHT)), None)
    table.set_aside(named(columns, WEIGHT), RIVAL)
    if not (table.weight or table.log_weight):  # it could also count the rows
        table.set_aside((name for name in named(columns, REPEATS) if _is_whole(table, name)), RIVAL)
    table.set_aside(named(columns, LOG_WEIGHT), "the weights in another form")
    if len(chains := named(columns, CHAIN)) > 1:
        raise InputError(f"{table.path} numbers its chains in {quote_names(chains)}: keep one")
    table.chain = next(iter(chains), None)
    values = [name for pattern in VALUES for name in named(columns, pattern)]
    table.value, table.values = next(iter(values), None), Values.UNKNOWN_CONVENTION
    if table.value == "lp__":
        table.values = Values.WITH_JACOBIAN
    table.set_aside([*values, *named(columns, PRIOR)], "likelihood or prior terms")
    # A spectral index is a parameter.
    own = [name for name in named(columns, "index") if _is_whole(table, name)]
    own += [*named(columns, BOOKKEEPING), *(name for name in columns if name.endswith("__"))]
    table.set_aside(own, "the sampler's bookkeeping")
    return table


def _is_whole(table: Table, name: str) -> bool:
    """Judged by the first piece."""
    pieces = table.streams[0].read([table.columns.index(name)])
    return all((piece == piece.round()).all() for piece in islice(pieces, 1))
