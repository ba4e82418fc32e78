# How many labels plain fine-tuning needs to match ours. Both start from the bare backbone.
split: test
seeds: [1, 2, 3]
baseline: plain
settings:
  use_sentiment_adapter: false
  max_length: 96
  max_eval_samples: 1000
datasets:
  imdb: {dataset: imdb}
  yelp: {dataset: yelp}
  twitter: {dataset: twitter}
  amazon: {dataset: amazon}
  tweeteval: {dataset: tweeteval}
variants:
  ours: {method: cisea_mrfe, sizes: [64, 256]}
  plain: {method: plain, sizes: [256, 512]}
