"""The cautions of runs that were stored before such doubts kept values from passing."""

from collections.abc import Iterator

from whycheck._errors import listed
from whycheck.runs.run import Run
from whycheck.studies.verify.analysis import facts_of, has_passed, variant_of
from whycheck.tables.stored import Arrays

_MANY_TOPS, _LARGE_DIFFERENCE = 1 / 3, 0.5


def earlier_cautions(run: Run, arrays: Arrays) -> Iterator[str]:
    facts, attributes, doubts = facts_of(run), arrays["attributes"], []
    if variant_of(arrays):
        yield (
            f"The values are {arrays['plain_difference']:.0%} off the Shapley values against the "
            "background as it is, which `explain` gives."
        )
    if len(pair := arrays.get("swapped_pair", ())) and arrays["cause"] != "swapped":
        rows = listed(arrays["labels"][arrays["swapped_rows"]], 5)
        yield f"The columns {listed(attributes[pair])} may be swapped in some rows: {rows}."
    if arrays["is_fixed"].any():
        fixed = listed(attributes[arrays["is_fixed"]])
        yield f"Not checked apart from the sums, for want of a second value: {fixed}."
    if not has_passed(run):
        return
    if facts["difference"] > _LARGE_DIFFERENCE or facts["top_differs"] > _MANY_TOPS:
        doubts.append("they are far from the true ones, and may give a row other reasons")
    if arrays["is_doubtful"].any():
        doubts.append(
            f"those of {listed(attributes[arrays['is_doubtful']])} do not follow the model"
        )
    if doubts:
        yield (
            f"The values passed an earlier release, but {', and '.join(doubts)}. Do not rely on "
            "them until they have been verified again."
        )
