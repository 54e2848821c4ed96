"""A result, as Markdown."""

from dataclasses import dataclass, field


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def __str__(self) -> str:
        rule = ["---"] + ["--:"] * (len(self.header) - 1)
        return "\n".join(f"| {' | '.join(row)} |" for row in [self.header, rule, *self.rows])


def marked(text: str, is_miss: bool) -> str:
    """A figure that misses its target is bold."""
    return f"**{text}**" if is_miss else text
