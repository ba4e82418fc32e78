# The schedule from the sentiment adapter, against the bare backbone's.
split: validation
seeds: [1]
sizes: [256]
baseline: half
settings:
  max_length: 96
  max_eval_samples: 800
datasets:
  twitter: {dataset: twitter}
  airline: {dataset: airline}
variants:
  half: {num_train_epochs: 2, learning_rate: 2.0e-5}
  full: {num_train_epochs: 4, learning_rate: 3.0e-5}
