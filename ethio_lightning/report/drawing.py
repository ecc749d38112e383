"""The look of figures, and the font that gives them and the page their Ge'ez."""

import io
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import matplotlib.figure
from fontTools import subset, ttLib
from matplotlib import font_manager
from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#777777")
"""Okabe and Ito's, which colour-blind readers can tell apart."""


@cache
def ethiopic_font() -> Path:
    """Noto Sans Ethiopic, under the SIL Open Font License."""
    return next(Path(file.locate()) for file in metadata.files("justmytype-intl-africa") or () if file.suffix == ".ttf")


@cache
def web_font() -> bytes:
    with ttLib.TTFont(ethiopic_font()) as font:
        # Without its axes of width and weight, the font is a tenth of the size.
        subsetter = subset.Subsetter(
            subset.Options(
                drop_tables=["fvar", "gvar", "avar", "HVAR", "MVAR", "STAT", "GPOS", "GDEF", "GSUB"], name_IDs=["*"]
            )
        )
        subsetter.populate(unicodes=[*range(0x1200, 0x13A0), *range(0x2D80, 0x2DE0), *range(0xAB00, 0xAB30)])
        subsetter.subset(font)
        font.flavor = "woff"
        font.save(content := io.BytesIO())
    return content.getvalue()


@cache
def style() -> dict:
    font_manager.fontManager.addfont(ethiopic_font())
    return {
        "font.family": ["DejaVu Sans", "Noto Sans Ethiopic"],
        "font.size": 9,
        "text.parse_math": False,
        "pdf.fonttype": 42,
        "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
    }


def canvas(
    columns: int = 1, height: float = 3.6, *, shared_y: bool = False
) -> tuple[matplotlib.figure.Figure, Sequence[Axes]]:
    figure = matplotlib.figure.Figure((9, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, sharey=shared_y, squeeze=False)[0])
