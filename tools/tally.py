"""Counts test cases and linters."""

from dataclasses import dataclass, field


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def report(self) -> int:
        """Prints the failures and the totals, and returns the exit code."""
        for name in self.failures:
            print(f"FAILED: {name}")
        print(f"{self.passed} passed, {len(self.failures)} failed, {self.skipped} skipped")
        return 1 if self.failures else 0
