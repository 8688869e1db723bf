"""Terminal output that escapes users' text."""

from collections.abc import Sequence


def escape_control_characters(text: str) -> str:
    """Replace line breaks and terminal control codes by escape sequences."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_lines(lines: Sequence[str]) -> None:
    print(*map(escape_control_characters, lines), sep="\n")


def format_list(items: Sequence[str], max_count: int = 12) -> str:
    remainder = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + remainder


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line for each row, with cells padded to their column's width."""
    cells = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
