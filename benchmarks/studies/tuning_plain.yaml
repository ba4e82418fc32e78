# The baseline's settings at 256 labels, on the rows of tuning_64.yaml.
split: validation
sizes: [256]
seeds: [1]
settings:
  use_sentiment_adapter: false
  max_length: 96
  max_eval_samples: 800
  method: plain
  num_train_epochs: 4
  per_device_train_batch_size: 16
  learning_rate: 3e-5
  head_learning_rate: 1e-3
datasets:
  twitter: {dataset: twitter}
  tweeteval: {dataset: tweeteval}
  yelp: {dataset: yelp}
variants:
  start: {}
  8 epochs: {num_train_epochs: 8}
  rate 8e-5: {learning_rate: 8e-5}
  rate 5e-5, batch 8: {learning_rate: 5e-5, per_device_train_batch_size: 8}
