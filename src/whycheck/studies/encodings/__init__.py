"""Which encoding keeps a model accurate and explainable? After Hakkoum and Idri.

### Tables of encodings

`(all)` marks rows that pool models or tables. A model that may be guessing is compared only on
accuracy.

- `comparisons` has the corrected t-test of each pair of encodings. Holm's correction spans one
  `question`, and the intervals are not adjusted.
- `groups` has each encoding's `mean` and Scott-Knott `group`, for accuracy, for each fidelity, and
  for both fidelities together.
- `winners` has each encoding's share of `splits_won`, which those that tie share, and in
  `winner_changes` how often two splits disagree on the winner.
- `tradeoff` has the three mean errors (`accuracy_error`, `surrogate_error`, `local_mse`),
  `borda_points` and `place`. In each split, an encoding gets a point for each rival that it beats
  on each error, and half for a tie. It is `unbeaten` if it is on the Pareto front.
- `places` has the `count` of each encoding's first, second and later `place`, over the paper's
  metrics, the models and the tables.
- `model_tests` has the corrected t-test of each pair of models. Its `wilcoxon_p_value` ignores that
  splits overlap, so it is only descriptive.
- `model_ranks` has the models' `borda_points` and `place` over the paper's metrics.
- `tuning` has each chosen `setting` and its `value`.
- `rules` has every leaf of every surrogate tree, as a `rule` on your columns, with what it
  `predicts` and its `training_rows`. The rule is empty for a tree with no split.

### Metrics in results.csv of encodings

`repeat` is the split, and `explainer` is `tree`, `kernel_shap`, or empty for the model itself. The
baseline model is `majority`, or `mean` for a quantity. Besides its scores, each fit has `seconds`,
`rows_explained`, and `rows_flat` for those whose output never changes. It has `rows_sampled` if it
learnt from only some training rows. Each table has `rows_read`, `rows_incomplete`,
`rows_in_small_classes`, `rows`, `test_rows` and `attributes`.

For a quantity, `accuracy_error` is 1 - `r2`. `surrogate_fidelity` is Spearman's correlation of
model and tree, and `surrogate_error` is 1 - that tree's R². `local_mse` is divided by the variance
of the training target, and `additivity_error` by its standard deviation.

### Parts of encodings

- `data` adds `labels`, `kinds`, `has_missing`, and `source_rows`, each row's position before
  cleaning.
- A model on one encoding and split has `setting_names` and `setting_values`; `test_rows` with their
  `probabilities` and `surrogate_classes`; and `explained_rows` with their `attributions`.
- By node of its surrogate tree, it has `tree_left`, `tree_right` and `tree_attribute`, which are
  all -1 at a leaf; `tree_class`; `tree_rows`; and `tree_goes_left`, with one packed bit for each
  level of each inner node's attribute.
- For a quantity, `predictions`, `surrogate_predictions` and `tree_value` replace `probabilities`,
  `surrogate_classes` and `tree_class`. `data` has the amounts as `labels`, and no `classes`.
"""
