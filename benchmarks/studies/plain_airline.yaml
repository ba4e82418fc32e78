# The baseline on airline, which few_labels.yaml lacks.
split: test
seeds: [1, 2, 3]
settings:
  dataset: airline
  max_length: 96
  max_eval_samples: 1000
variants:
  plain: {method: plain, sizes: [512]}
