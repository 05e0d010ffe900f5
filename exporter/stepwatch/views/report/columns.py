"""Rows of text in columns that never wrap, so that a line can be cut or searched."""

from collections.abc import Container, Sequence

from stepwatch.parsing.errors import printable


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            (cell.rjust if column in right else cell.ljust)(widths[column]) for column, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]
