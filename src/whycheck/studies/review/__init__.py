"""Reviews a model for sign-off: its requirements, its drivers, and what has changed.

### Tables of review

- `requirements` has each `attribute` and `requirement` (`unused`, `up` or `down`), its `status`,
  the `finding` in words, the `share` of real rows that break it and the `largest` such move, the
  `example`, and what a proof `ranges_over`.
- `importance` has each attribute's `mean` absolute Shapley value, with a 95% interval from `low` to
  `high`.
- `interactions` has the ten strongest pairs, `first` and `second`, with the `mean` absolute
  interaction in up to 300 rows and its `error`.
- `proxies` has the share of an `attribute`'s variance that is `explained` by a `predictor`, as an
  adjusted R². The `kind` is `pair`, listed from 0.8 on among the 40 leading attributes. For an
  unused attribute it is `all` the others, by a random forest, or the `best` alone.
- `segments` has each `segment` in words, its `rows`, each model's share of the class or mean
  prediction (`other`, `model`), and the share in which the decision `differs`. Two regressors must
  differ there by a quarter of a standard deviation.
- `differences` has each attribute's `mean` part in the difference of the scores, and that part's
  `share`. It covers the segments' rows that differ, or all that differ if there is no segment. What
  the shares leave of 1 is the difference of the models' mean scores.
- `drift` has each attribute's part in the `shift` of the mean score, a 95% interval from `low` to
  `high`, its `holm_p_value`, and whether it is `detected`. Rows are taken to be independent.

`results.csv` counts the requirements that are `proven`, `refuted` and `undecided`. With `against`,
it has the share of rows in `disagreement`, or a regressor's `mean_gap`. With `since`, it has the
`shift` of the mean score.

The folder holds these tables and each example's row. For the six effect plots, it holds up to 2,000
values of each attribute with their attributions, drawn and sorted apart so that no row can be put
together. The report shows those, the bounds of segments, and each example's row label and the
values of the attribute that it changes.
"""
