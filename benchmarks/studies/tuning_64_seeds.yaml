# More seeds for the choices of tuning_64.yaml that would also save time.
split: validation
sizes: [64]
seeds: [1, 2, 3]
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
  short template: {template: "{text} It was <mask>."}
  16 epochs: {num_train_epochs: 16}
