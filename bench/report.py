"""The benchmarks' rows, and their tables in Markdown."""

from collections.abc import Sequence
from typing import Literal, TypedDict


class Row(TypedDict, total=False):
    table: str  # "speed", "tenancy", "growth", "passes", "state" or "metg"
    work: str
    peer: str
    unit: str  # Of the next two.
    weft: float
    peer_value: float
    figure: float  # What the target is about, most often a ratio of those two.
    figure_is: str
    target: float
    better: Literal["higher", "lower"]
    task_us: float  # In the table "metg", whose values are efficiencies.


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(row: Row) -> str:
    if row.get("target") is None:
        return ""
    figure, target = row["figure"], row["target"]
    higher = row["better"] == "higher"
    met = figure >= target if higher else figure <= target
    return f"{'≥' if higher else '≤'} {number(target)}{'' if met else ', **missed**'}"


def print_tables(rows: Sequence[Row]) -> None:
    for table in dict.fromkeys(row["table"] for row in rows):
        print(f"\n{table}\n\n| work | beside | Weft | peer | figure | target |\n{'|---' * 6}|")
        for row in (row for row in rows if row["table"] == table):
            values = [
                f"{number(value)} {row.get('unit', '')}" if value is not None else ""
                for value in (row.get("weft"), row.get("peer_value"))
            ]
            figure = f"{number(row.get('figure'))} {row.get('figure_is', '')}"
            cells = [row["work"], row.get("peer", ""), *values, figure, verdict(row)]
            print("| " + " | ".join(cell.strip() for cell in cells) + " |")
