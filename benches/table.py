"""A result, as Markdown."""

from dataclasses import dataclass, field


@dataclass
class Table:
    # Its place in docs/benchmarks.md.
    name: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def __str__(self) -> str:
        rule = ["---"] + ["--:"] * (len(self.header) - 1)
        return "\n".join(f"| {' | '.join(row)} |" for row in [self.header, rule, *self.rows])
