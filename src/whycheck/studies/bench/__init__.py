"""The ground-truth benchmark: explainers against known relevant attributes.

### Tables of bench

- `failures` counts missed exact matches (`explained`, `wrong`, `failure_rate`) for each explainer
  and `pattern`. A pattern is a combination of the rule's inputs, or in a gold file of the
  non-numeric attributes that are ever relevant.
- `comparisons` has t-tests that are paired over networks. Holm's correction spans the pairs of one
  `setup`, `metric` and `dataset`, and `(all)` pools the data sets. An interval also allows for rare
  networks, so it can hold 0 where the p-value is small.
- `summary.csv` adds each explainer's mean `queries_per_row` and median `seconds`.

### Metrics in results.csv of bench

`truth` is `rule`, `flips` or `file`. A row in which every attribute is relevant, or none is, is
left out. The scores of pairs and sets need the rule's truth table, which a gold file has only if
every combination of its relevant attributes occurs.

- An explainer on a fold has its scores; `queries`, the rows that it asked about, with repeats;
  their `impossible_share`; and `seconds`. A fold's explainers share cached predictions and the
  background, so `seconds` charges these to the first that needs them.
- A fold has `passed_gate`, `attempts`, `epochs`, the `fewest_errors` of any attempt,
  `rows_explained` and `seconds`. On a real table it also has `rule_agreement`, on rows with
  independent attributes; `own_rows_agreement`, which is that before any synthetic rows; and
  `rows_added`.
- A data set has `rows`, `rows_left_out`, `chance`, `rule_shapley` and `linear_svm_accuracy`.

`shapley_error` is in the explainer's own output, and is skipped where exact values cost too much.
Your function's is in logits if it has a parameter `output="logit"`, and otherwise in probability.
It is skipped if the values seem to be in another unit.

### Parts of bench

- `data` adds `rule`; `inputs`, the attributes that the label depends on; `labels`; `relevant`, as
  rows x attributes; `patterns` and `pattern_names`.
- A fold's `model` has `weights_0`, `biases_0` and so on for a network that got every row right, and
  its `reliance` on each attribute if it learnt a proxy.
- An explainer has `rows`; `correct`, each row's exact match; `error_output`, the unit of a Shapley
  error; and whichever it gave of `attributions`, `sets` and `pairs`. Pairs are in the order of
  `numpy.triu_indices`. Values are scored in double precision and stored in single. With `--keep
  first`, only the first repeat has those three.
"""
