"""Descriptive rankings: Borda counts, places, the trade-off, and how often the winner changes."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd

from whycheck.stats._ranks import borda_points, places, unbeaten, win_shares, winner_changes
from whycheck.studies.encodings.metrics import BORDA, DECIDES, ERRORS, VOTERS, direction
from whycheck.studies.encodings.scores import ALL, Scores


def rank_models(scores: Scores) -> pd.DataFrame:
    """Under each encoding, the models' Borda count over a question's mean scores."""
    records = []
    for question, dataset, encoding in product(VOTERS, scores.datasets, scores.encodings):
        votes = pd.DataFrame(
            {
                model: [
                    direction(metric)
                    * scores.cell(dataset, model, metric).mean().get(encoding, np.nan)
                    for metric in VOTERS[question]
                ]
                for model in scores.models
            }
        ).dropna(axis=1)
        if votes.shape[1] > 1:
            points = borda_points(votes.to_numpy())
            ranked = zip(votes, points, places(points), strict=True)
            records += [(question, dataset, encoding, *each) for each in ranked]
    columns = ["question", "dataset", "encoding", "model", BORDA, "place"]
    return pd.DataFrame(records, columns=columns)


def count_places(scores: Scores) -> pd.DataFrame:
    """How often each encoding's mean takes each place, over measures, models and tables."""
    records = []
    for question, metrics in VOTERS.items():
        counts = Counter(
            pair
            for metric in metrics
            if (shared := scores.everywhere(metric))
            for *_, frame in scores.cells(metric, shared)
            for pair in zip(frame, places(direction(metric) * frame.mean().to_numpy()), strict=True)
        )
        ranked = [each for each in scores.encodings if any(each == name for name, _ in counts)]
        records += [
            (question, encoding, place, counts[encoding, place])
            for encoding, place in product(ranked, range(1, len(ranked) + 1))
        ]
    return pd.DataFrame(records, columns=["question", "encoding", "place", "count"])


def trade_off(scores: Scores) -> pd.DataFrame:
    """The three mean errors; Borda points, counted in each split and averaged; and the front."""
    records = []
    for scope in scores.scopes(BORDA):
        points = scope.means
        within = [
            (dataset, model)
            for dataset, model, _ in scores.cells(BORDA)
            if scope.model == ALL or (dataset, model) == (scope.dataset, scope.model)
        ]
        errors = np.array(
            [
                pd.DataFrame(
                    [scores.cell(*each, metric, list(points.index)).mean() for each in within],
                    index=[dataset for dataset, _ in within],
                )
                .groupby(level=0)
                .mean()
                .mean()
                for metric in ERRORS
            ]
        )
        ranks = places(np.asarray(points, dtype=np.float64))
        by_encoding = zip(points.index, *errors, points, ranks, unbeaten(-errors), strict=True)
        records += [(scope.dataset, scope.model, *each) for each in by_encoding]
    columns = ["dataset", "model", "encoding", *ERRORS, BORDA, "place", "unbeaten"]
    return pd.DataFrame(records, columns=columns)


def winners(scores: Scores) -> pd.DataFrame:
    """Each encoding's share of the splits won, and the chance that two splits disagree."""
    records = []
    for question, metric in DECIDES.items():
        for dataset, model, frame in scores.cells(metric):
            shares, changes = win_shares(frame.to_numpy()), winner_changes(frame.to_numpy())
            records += [
                (question, dataset, model, encoding, share, changes)
                for encoding, share in zip(frame, shares.mean(axis=0), strict=True)
            ]
    columns = ["question", "dataset", "model", "encoding", "splits_won", "winner_changes"]
    return pd.DataFrame(records, columns=columns)
