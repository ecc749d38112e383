"""Tables and figures, and the files that each is saved as. Users' text stays text in all of them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ethio_lightning.score.display import ABSENT

if TYPE_CHECKING:
    import matplotlib.figure

NUMBER = re.compile(rf"[+-]?[\d,]+(\.\d+)?( to [+-]?[\d.]+| ± [\d.]+| \([\d.]+\))?[†]?|{ABSENT}†?|absent|")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
    | {"†": r"\dag{}", "±": r"$\pm$", ABSENT: "--"}
)


def spreadsheet(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no cell is a formula. The byte-order mark tells Excel that it is UTF-8."""

    def inert(cell: str) -> str:
        is_number = re.fullmatch(r"[+-]\d+(\.\d+)?", cell)
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number else cell

    text = io.StringIO()
    csv.writer(text).writerows([inert(str(cell)) for cell in row] for row in rows)
    return "\ufeff" + text.getvalue()


@dataclass(frozen=True)
class Table:
    slug: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    folded: bool = False
    """Closed on the page until it is asked for."""

    @property
    def numeric(self) -> list[bool]:
        return [all(NUMBER.fullmatch(str(row[column])) for row in self.rows) for column in range(len(self.header))]

    def csv(self) -> str:
        return spreadsheet([self.header, *self.rows])

    def latex(self) -> str:
        def line(row: Sequence[object]) -> str:
            return " & ".join(str(cell).translate(_LATEX) for cell in row) + r" \\"

        return "\n".join(
            [
                "% Needs booktabs; Ge'ez needs XeLaTeX or LuaLaTeX, and a font that has it.",
                r"\begin{table}",
                rf"\caption{{{f'{self.title}. {self.note}'.strip().translate(_LATEX)}}}",
                rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in self.numeric)}}}",
                *(r"\toprule", line(self.header), r"\midrule", *map(line, self.rows), r"\bottomrule"),
                r"\end{tabular}",
                "\\end{table}\n",
            ]
        )


@dataclass(frozen=True)
class Figure:
    slug: str
    title: str
    drawing: matplotlib.figure.Figure
    note: str = ""

    def render(self, kind: str) -> bytes:
        content = io.BytesIO()
        self.drawing.savefig(content, format=kind, dpi=140, metadata={"CreationDate": None} if kind == "pdf" else None)
        return content.getvalue()


type Exhibit = Table | Figure
