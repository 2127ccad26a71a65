"""The table of results."""

import operator

from benchmarks.rig import say

_COMPARISONS = {">=": operator.ge, "<=": operator.le}


class Report:
    def __init__(self):
        self._rows = []

    def add(self, measure, value, unit, comparison=None, target=None):
        verdict = ""
        if comparison:
            verdict = f"{comparison} {target:g}: {'met' if _COMPARISONS[comparison](value, target) else 'MISSED'}"
        self._rows.append((measure, f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}", verdict))
        say("  ".join(self._rows[-1]))

    def print(self):
        print("\n| Measure | Result | Target |\n|---|---|---|")
        for row in self._rows:
            print(f"| {' | '.join(row)} |")
