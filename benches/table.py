"""A result, as Markdown."""

from dataclasses import dataclass, field


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    # The columns after these have numbers, and are aligned to the right.
    text_columns: int = 1

    def __str__(self) -> str:
        rule = ["---"] * self.text_columns + ["--:"] * (len(self.header) - self.text_columns)
        return "\n".join(f"| {' | '.join(row)} |" for row in [self.header, rule, *self.rows])
