"""Prints results as Markdown."""

from collections.abc import Iterable


def print_headings(names: list[str], numbers: list[str]) -> None:
    print_row(names + numbers)
    print("|---" * len(names) + "|--:" * len(numbers) + "|", flush=True)


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(names: list[str], numbers: list[str], rows: Iterable[list[str]]) -> None:
    if rows := list(rows):
        print()
        print_headings(names, numbers)
        for row in rows:
            print_row(row)


def figure(value: float | None) -> str:
    """Three digits, or all those before the point. What was not measured is left blank."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
