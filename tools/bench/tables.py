"""Prints results as Markdown."""

from collections.abc import Iterable


def print_table(names: list[str], numbers: list[str], rows: Iterable[list[str]]) -> None:
    if lines := [f"| {' | '.join(row)} |" for row in rows]:
        rule = "|---" * len(names) + "|--:" * len(numbers) + "|"
        print(f"| {' | '.join(names + numbers)} |", rule, *lines, "", sep="\n", flush=True)


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
