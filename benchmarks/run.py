"""Runs the benchmarks that are named, or all of them. Exits with status 1 if a target is missed.

Needs the `peers` extra, a POSIX system, and the published data in WHYCHECK_REFERENCE_DATA.
"""

import sys

import audits
import composed
import default_method
import encoding_study
import features
import interactions
import intervals
import methods
import one_fold
import own_models
import proofs
import recourse
import reviews
import scale
import serving
import stored_values
import torch
import trees
import whole_runs
from threadpoolctl import threadpool_limits

BENCHMARKS = {
    "features": features.main,
    "fold": one_fold.main,
    "methods": methods.main,
    "models": own_models.main,
    "accuracy": default_method.accuracy,
    "default": default_method.speed,
    "booster": default_method.booster,
    "estimators": default_method.peers,
    "width": default_method.width,
    "serving": serving.main,
    "serving_changes": serving.changes,
    "first_call": serving.first_call,
    "trees": trees.exact,
    "tree_default": trees.default,
    "tree_growth": trees.growth,
    "composed": composed.values,
    "composed_proofs": composed.proofs,
    "interactions": interactions.run,
    "flip_sizes": proofs.flip_sizes,
    "changes": recourse.changes,
    "reason_codes": recourse.codes,
    "hard_proofs": proofs.hard,
    "directions": reviews.directions,
    "review": reviews.cost,
    "review_planted": reviews.planted,
    "verify": stored_values.main,
    "intervals": intervals.main,
    "audit": audits.speed,
    "audit_seeds": audits.seeds,
    "race": audits.race,
    "encodings": encoding_study.main,
    "encodings_adult": encoding_study.adult,
    "encodings_shuffled": encoding_study.shuffled,
    "numbers": encoding_study.numbers_real,
    "numbers_planted": encoding_study.numbers_planted,
    "numbers_shuffled": encoding_study.numbers_shuffled,
    "start": whole_runs.start_up,
    "workers": whole_runs.workers,
    "growth": whole_runs.growth,
    "hardest": scale.hardest,
    "levels": scale.levels,
    "attributes": scale.attributes,
    "paper": whole_runs.paper,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(
            f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}."
        )
    torch.set_num_threads(1)
    missed = []
    for name in names or BENCHMARKS:
        benchmark = BENCHMARKS[name]
        about = benchmark.__doc__ or sys.modules[benchmark.__module__].__doc__
        print(f"{name}: {about.splitlines()[0]}")
        with threadpool_limits(1):
            missed += [] if benchmark() else [name]
        print(flush=True)
    sys.exit(f"Targets were missed in: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
