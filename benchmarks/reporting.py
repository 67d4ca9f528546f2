"""Markdown tables and figures for the manual."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
IMAGES_DIRECTORY = DOCS_DIRECTORY / "images"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format `header` and `rows` as a Markdown table."""
    separator = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, separator, *rows))


def update_page(page: str, sections: dict[str, str]) -> None:
    """Replace the text between `<!-- name -->` and `<!-- /name -->` in `page` for each of `sections`."""
    path = DOCS_DIRECTORY / page
    text = path.read_text()
    for name, content in sections.items():
        before, after = re.split(rf"<!-- {name} -->.*<!-- /{name} -->", text, flags=re.DOTALL)
        text = f"{before}<!-- {name} -->\n{content}\n<!-- /{name} -->{after}"
    path.write_text(text)


def create_figure(panel_count: int) -> tuple[Any, Any]:
    """Return a Matplotlib figure and its row of `panel_count` axes."""
    from matplotlib.figure import Figure

    figure = Figure((4.2 * panel_count, 3.3), dpi=110, layout="constrained")
    panels = figure.subplots(1, panel_count)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, panels
