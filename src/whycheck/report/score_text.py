"""The terminal summary of scored attributions."""

from collections.abc import Iterator

from rich.console import RenderableType

from whycheck._errors import counted
from whycheck.report.terminal import WIDTH, plain, tables
from whycheck.studies.score import Scored


def score_blocks(scored: Scored) -> Iterator[RenderableType]:
    body = [
        [metric, f"{100 * mean:.2f}", f"{100 * low:.2f} to {100 * high:.2f}"]
        for metric, mean, low, high in scored.summary.itertuples(index=False)
    ]
    yield from tables(["metric", "percent", "95% interval"], [body], WIDTH)
    yield plain(
        f"Scored {counted(scored.rows, 'row')}. Chance of an exact match: {scored.chance:.2%}."
    )
    if scored.rows_left_out:
        yield plain(
            f"Left out {counted(scored.rows_left_out, 'row')} in which all attributes are relevant "
            "or none is."
        )
    yield plain(
        "The intervals are over rows, for one model that is assumed to classify them correctly. "
        "Another model can score very differently."
    )
