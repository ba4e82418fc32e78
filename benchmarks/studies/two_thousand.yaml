# With plenty of labels, does ours fall behind plain fine-tuning?
split: test
sizes: [2000]
seeds: [1, 2, 3]
baseline: plain
settings:
  use_sentiment_adapter: false
  max_eval_samples: 1000
datasets:
  twitter: {dataset: twitter}
  tweeteval: {dataset: tweeteval}
variants:
  ours: {method: cisea_mrfe}
  plain: {method: plain}
