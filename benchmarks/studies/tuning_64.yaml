# Our settings at 64 labels, on validation rows. Each is pinned, so that the results outlive a change of defaults.
split: validation
sizes: [64]
seeds: [1]
settings:
  use_sentiment_adapter: false
  max_length: 96
  max_eval_samples: 800
  method: cisea_mrfe
  template: review
  num_train_epochs: 8
  learning_rate: 3e-5
  head_learning_rate: 1e-3
datasets:
  twitter: {dataset: twitter}
  tweeteval: {dataset: tweeteval}
  yelp: {dataset: yelp}
variants:
  start: {}
  head rate 1e-4: {head_learning_rate: 1e-4}
  head rate 1e-4, rate 1e-5: {head_learning_rate: 1e-4, learning_rate: 1e-5}
  head rate 1e-4, 3 frozen: {head_learning_rate: 1e-4, num_frozen_layers: 3}
  16 epochs: {num_train_epochs: 16}
  4 epochs: {num_train_epochs: 4}
  short template: {template: "{text} It was <mask>."}
  SupCon: {supcon_weight: 0.3}
