"""What each check found, and what they say together."""

import textwrap
from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    """From the worst to the best."""

    FAIL = "fail"
    DOUBT = "doubt"
    """There is a sign of a fault, but no proof."""
    WEAK = "too little evidence"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)


class Evidence(StrEnum):
    LIKELIHOOD = "likelihood"
    CHAIN = "chain"
    PREDICTION = "prediction"


@dataclass(frozen=True)
class Check:
    name: str
    evidence: Evidence
    outcome: Outcome
    finding: str
    """A sentence on the worst case."""
    tolerance: str
    value: float | None = None
    error: float | None = None
    parameters: tuple[str, ...] = ()
    """Those that the finding is about."""
    remark: str = ""
    """What follows from the finding, where that is not plain."""

    def __str__(self) -> str:
        return f"{self.finding} {self.remark}".rstrip()


HEADLINES = {
    "pass": "The model passes",
    "fail": "The model fails",
    "inconclusive": "There is too little evidence to pass or fail the model",
}
# 1 and 2 are for a command that could not run.
EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}
MOST_REASONS = 4
_ADVICE = {
    Evidence.LIKELIHOOD: "Allow more likelihood calls.",
    Evidence.CHAIN: "Give a longer chain, or the likelihood.",
    Evidence.PREDICTION: "Give the prediction more throws, and a larger reference.",
}
_LIMITS = {
    Evidence.LIKELIHOOD: "The search for other modes can miss one that is distant and narrow.",
    Evidence.CHAIN: "A chain vouches only for the modes it visited, and not for far tails.",
}


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...]

    @property
    def outcome(self) -> str:
        """One of "pass", "fail" and "inconclusive".

        One failed check fails the model. To pass, it must pass every check of the likelihood or
        every check of the chain, and no check may cast doubt on it.
        """
        outcomes = {check.outcome for check in self.checks}
        if Outcome.FAIL in outcomes:
            return "fail"
        return "pass" if self._vouching and Outcome.DOUBT not in outcomes else "inconclusive"

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome]

    @property
    def headline(self) -> str:
        if not self.passed:
            return f"{HEADLINES[self.outcome]}."
        sources = " and ".join(f"the {evidence}" for evidence in self._vouching)
        return f"{HEADLINES['pass']}: it agrees with {sources} wherever it was checked."

    @property
    def reasons(self) -> list[str]:
        """Why it does not pass, or what a pass leaves open."""
        ranked = sorted(self.checks, key=lambda check: check.outcome.rank)
        if self.outcome == "fail":
            failures = {c.name: str(c) for c in ranked if c.outcome == Outcome.FAIL}
            return list(failures.values())[:MOST_REASONS]
        unsettled = [check for check in ranked if check.outcome != Outcome.PASS]
        sources = dict.fromkeys(check.evidence for check in unsettled)
        if self.passed:
            left = [f"The evidence was too weak for some checks of the {e}." for e in sources]
            return [*left, _LIMITS[self._vouching[0]]]
        advice = [_ADVICE[evidence] for evidence in sources]
        weak = [check for check in unsettled if check.outcome == Outcome.WEAK]
        first = {check.evidence: check for check in reversed(weak)}.values()
        doubts = [check for check in unsettled if check.outcome == Outcome.DOUBT]
        return [*map(str, [*doubts[:MOST_REASONS], *first]), *advice]

    @property
    def _vouching(self) -> list[Evidence]:
        return [
            evidence
            for evidence in (Evidence.LIKELIHOOD, Evidence.CHAIN)
            if {c.outcome for c in self.checks if c.evidence == evidence} == {Outcome.PASS}
        ]

    def __str__(self) -> str:
        return "\n".join([self.headline, textwrap.indent("\n".join(self.reasons), "  ")])
