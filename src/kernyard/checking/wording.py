"""The words and figures that the table and the report share."""

from __future__ import annotations

from collections import Counter

from kernyard.checking.figures import show_seconds
from kernyard.checking.run import Results
from kernyard.verdicts.verdict import Reason, Standing


def show_value(results: Results, value: float) -> str:
    return show_seconds(value) if results.unit == "seconds" else f"{value:,.0f}"


def show_rank(standing: Standing) -> str:
    return f"{'=' if standing.is_tied else ''}{standing.rank}"


def show_spread(standing: Standing) -> str:
    below, above = (
        abs(end / standing.value - 1) if standing.value else 0 for end in (standing.low, standing.high)
    )
    return f"-{below:.0%} +{above:.0%}"


def show_speedup(standing: Standing) -> str:
    speedup = standing.speedup
    return "-" if speedup is None else f"{speedup:,.0f}x" if speedup >= 100 else f"{speedup:.3g}x"


def tally(results: Results) -> dict[Reason, int]:
    counts = Counter(verdict.reason for verdict in results.verdicts)
    return {reason: counts[reason] for reason in Reason if counts[reason]}


def conditions(results: Results) -> str:
    inputs = f"{results.inputs} input{'s' * (results.inputs != 1)}"
    left = f"; {results.left_out:,} of its launches left out" if results.left_out else ""
    return f"against {results.reference} on {results.target}: {inputs}, seed {results.seed}{left}"


def ranking_note(results: Results) -> str:
    measure = "time of a call" if results.unit == "seconds" else "instructions of a call"
    notes = [f"{measure}{f', for {results.timed_on}' if results.timed_on else ''}"]
    if results.reference_value is not None:
        notes.append(f"the reference takes {show_value(results, results.reference_value)}")
    if any(verdict.standing and verdict.standing.is_tied for verdict in results.verdicts):
        notes.append("= marks a tie")
    return "; ".join(notes)
