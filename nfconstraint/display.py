"""How a model shows itself in a notebook. Names are escaped, and set apart from MathJax."""

import html
import math
from typing import TYPE_CHECKING

from nfconstraint.parameters import Parameters

if TYPE_CHECKING:
    from nfconstraint.flow import Flow

MOST_ROWS = 12
"""With more parameters than this, their table starts folded."""


def rounded(value: float, error: float) -> tuple[str, str]:
    """Both to the error's third significant digit."""
    decimals = 2 - math.floor(math.log10(error or 1))
    # NumPy's own rounding multiplies first, and so overflows for a large value.
    return f"{round(float(value), decimals) + 0.0:.15g}", f"{error:.3g}"


def bounds_text(parameters: Parameters, i: int) -> str:
    lower, upper = parameters.lower[i], parameters.upper[i]
    if math.isinf(lower):
        return "none" if math.isinf(upper) else f"≤ {upper:g}"
    bounds = f"≥ {lower:g}" if math.isinf(upper) else f"{lower:g} to {upper:g}"
    return f"{bounds}, periodic" if parameters.is_periodic[i] else bounds


def flow_html(flow: "Flow", kind: str = "Flow") -> str:
    size, rows = len(flow.names), []
    for i, name in enumerate(flow.names):
        numbers = rounded(flow.mode[i], math.sqrt(flow.covariance[i, i]))
        # MathJax leaves the dollar signs in a <code> alone.
        cells = f"<code>{html.escape(name)}</code>", *numbers, bounds_text(flow.model.parameters, i)
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return (
        f"<div><b>{html.escape(kind)}</b>: {size:,} parameter{'s' * (size > 1)}. "
        f"{_quality(flow)}<details{' open' * (size <= MOST_ROWS)}><summary>Parameters</summary>"
        '<div style="max-height:30em;overflow:auto"><table><thead><tr><th>Name</th>'
        "<th>Best fit</th><th>Error</th><th>Bounds</th></tr></thead>"
        f"<tbody>{''.join(rows)}</tbody></table></div></details></div>"
    )


def _quality(flow: "Flow") -> str:
    found = flow.validation
    if found is None:
        return "It holds no validation."
    parts = []
    if found.ress is not None:
        parts.append(f"rESS {found.ress:.1%}")
    if found.gaussian_ress is not None:
        parts.append(f"post-fit Gaussian's rESS {found.gaussian_ress:.1%}")
    if found.pareto_k is not None:
        parts.append(f"Pareto k {found.pareto_k:.2f}")
    if found.effective_samples is not None:
        parts.append(f"fitted to {found.effective_samples:,.0f} effective samples")
    against = " against another model, not a likelihood" if found.reference else ""
    return f"Validated on {found.draws:,} draws{against}: {', '.join(parts) or 'no figures'}."
