"""Column players: explainers perturb each encoded column on its own, as most people do today."""

from typing import Literal

import numpy as np
import pandas as pd

from whycheck._arrays import Codes
from whycheck._errors import NotSupported
from whycheck.explainers.case import Case
from whycheck.models.own.native import OPAQUE, UNSEEN_COLUMNS
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Attribute

Players = Literal["attribute", "column"]


def column_case(case: Case) -> Case:
    """The same model and rows, with every column an attribute of its own."""
    encoding = case.queries.encoding
    if encoding.name == OPAQUE:
        raise NotSupported(UNSEEN_COLUMNS)
    found = [np.unique(each, return_inverse=True) for block in encoding.blocks for each in block.T]

    def split(rows: Codes) -> Codes:
        by_column = zip(found, encoding.owners, strict=True)
        columns = [positions[rows[:, owner]] for (_, positions), owner in by_column]
        return np.stack(columns, axis=1).astype(np.int32)

    blocks = tuple(values[:, None] for values, _ in found)
    attributes = tuple(
        Attribute(name, pd.DataFrame(block, columns=[name]), bool(numeric))
        for name, block, numeric in zip(encoding.columns, blocks, encoding.continuous, strict=True)
    )
    apart = Encoding(encoding.name, blocks, encoding.columns, encoding.continuous)
    queries = case.queries.through(apart)
    rows, training = split(case.rows), split(case.training)
    return Case(
        queries,
        attributes,
        rows,
        case.targets,
        training,
        case.seed,
        case.summary,
        own_sampler=case.sampler,
    )
