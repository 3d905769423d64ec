"""The audit: which explainer is right about a user's own model.

### Tables of audit

- `verdicts` has a row for each `question`: the explainer that is `recommended`, the `leader`, the
  former's `score` with `low` and `high`, the number of `rows`, its `call`, and whycheck's own
  `exact_call`.
- `places` has each ranked explainer's `place` and `score`, with `low` and `high`. An explainer that
  failed or declined on some rows is not ranked, nor is `shapley` on `contributed`, for which it is
  the reference.
- `comparisons` has t-tests that are paired over batches of rows. Holm's correction spans one
  `metric`.
- `costs` has the `model_calls` and `seconds` for each explained row, and the `impossible_share`.
  Each explainer starts with an empty cache. In a sweep, repeated queries count too.
- `agreement` is the mean rank correlation between an `explainer` and an `other`.
- `importance` is each `attribute`'s mean absolute attribution, by each `explainer`.
- `worst_rows` has the rows with the lowest `flip_concordance` for the explainer that is recommended
  for `changes`. It names `its_top` and the `flips_top` attribute, and their values only with
  `show_rows`.

### Metrics in results.csv of audit

`fold` numbers the tasks of about 50 rows. `truth` is `flips` for your model, and `rule` for its
clones. Besides the scores and costs, there is the mean number of `relevant_attributes`. Given a
target, there is the model's `accuracy`, or its `r2` and `mean_absolute_error`, which flatter a
model that was fitted on these rows.

An attribute is removed by averaging the output over the background's values of it. Stability is
measured on the first 10 rows of each task. A regressor with a `threshold` counts a row at or below
it as 1 minus its prediction, so compare its deletion and insertion areas only between explainers.

### Parts of audit

- `data`, in the task `table`, alone holds the audited rows, with just the levels that they have. Of
  the other rows, the folder has a count and a digest. It adds `rows`, the position in your table of
  each row of `codes`; `has_classes`; the output's `unit`; `score_is_probability`; the `calls` that
  run each explainer, and `calls_toward`, as explainers x classes; `shapley_call`, `reasons_call`,
  and any `exact_output`; and `ends_at_zero`, the scores whose intervals do so unless an explainer
  beats a bounded search.
- `truth`, in a task `rows-<n>`, has `rows` and `targets`; the flip scores `flips`, and
  `are_flips_exact`; `shapley`, the reference in probability; `fewest_held` and `is_fewest_proven`;
  and the `answers` that were timed, with `answer_seconds`.
- An explainer there has `rows` and their `batches`; `attributions`, toward each row's class, and
  the `output` that they are compared in; `shapley`, if that is not the probability, and its
  `reference_error`; `toward`, if they came for one class; the `deletion` and `insertion` curves;
  `scores`, as metrics x rows in the order of `_rows`; `is_contributed_exact` and
  `is_changes_exact`.
- `model`, in a task `planted_<kind>`, has the attributes that its rule `tested`, `rows` and
  `relevant`. An explainer there has `rows` and `scores`.
"""
