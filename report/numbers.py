"""A report's numbers, in what JSON can hold."""

import json
from typing import TYPE_CHECKING, Any

import pydantic_core

import nfconstraint
from nfconstraint.report.curves import Curve
from nfconstraint.report.predictions import Bands
from nfconstraint.report.sample import Sample
from nfconstraint.report.weights import LogWeights

if TYPE_CHECKING:
    from nfconstraint.report.result import Report

SAMPLES = "flow", "reference", "gaussian"


def numbers(report: "Report") -> dict[str, Any]:
    verdict, chain, weights = report.verdict, report.chain, report.weights
    return _plain(
        {
            "format": "nfconstraint validation",
            "nfconstraint": nfconstraint.__version__,
            "verdict": verdict.outcome,
            "headline": verdict.headline,
            "reasons": verdict.reasons,
            "checks": report.checks,
            "likelihood_calls": report.calls,
            "weights": weights
            and {"flow": _weights(weights.flow), "gaussian": _weights(weights.gaussian)},
            "chain": chain
            and {
                "source": chain.source,
                "distinct_rows": len(chain.sample),
                "effective_samples": chain.effective.min(),
                "r_hat": chain.r_hat.max(),
                "complaint": chain.complaint,
            },
            "training": report.flow.validation,
            "notes": report.notes,
            "parameters": _parameters(report),
            "scans": list(map(_curve, report.scans)),
            "profiles": [_curve(c) | {"minimised": c.minimised} for c in report.profiles],
            "predictions": list(map(_prediction, report.predictions)),
        }
    )


def _weights(weights: LogWeights) -> dict[str, Any]:
    keys = "ress", "ress_error", "pareto_k", "mass_reached"
    return {key: getattr(weights, key) for key in keys} | {"draws": len(weights.log_weights)}


def _parameters(report: "Report") -> list[dict[str, Any]]:
    samples = report.throws, report.reference, report.gaussian_throws
    return [
        {
            "name": name,
            "best_fit": report.flow.mode[i],
            **{
                key: sample and {"mean": sample.mean[i], "std": sample.std[i]}
                for key, sample in zip(SAMPLES, samples, strict=True)
            },
            "non_gaussianity": report.non_gaussianity[i],
            "effective_samples": report.chain and report.chain.effective[i],
            "r_hat": report.chain and report.chain.r_hat[i],
        }
        for i, name in enumerate(report.flow.names)
    ]


def _curve(curve: Curve) -> dict[str, Any]:
    return {
        key: getattr(curve, key) for key in ("name", "values", "flow", "likelihood", "gaussian")
    }


def _prediction(bands: Bands) -> dict[str, Any]:
    def summary(sample: Sample | None) -> Any:
        return sample and {"mean": sample.mean, "std": sample.std, "median": sample.median}

    return {
        "title": bands.observable.title,
        "edges": bands.edges,
        "best_fit": bands.best_fit,
        **{key: summary(getattr(bands, key)) for key in SAMPLES},
        "effective_samples": bands.reference and bands.effective,
        "width_difference": bands.reference
        and {key: bands.width_difference(key) for key in ("flow", "gaussian")},
    }


def _plain(value: Any) -> Any:
    """As Python's own types, with None for a number that is not finite."""
    text = pydantic_core.to_json(value, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return json.loads(text)
