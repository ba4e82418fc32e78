# The defaults, which start from the sentiment adapter. few_labels.yaml has the bare backbone's runs.
split: test
seeds: [1, 2, 3]
sizes: [64]
settings:
  max_length: 96
  max_eval_samples: 1000
datasets:
  imdb: {dataset: imdb}
  yelp: {dataset: yelp}
  twitter: {dataset: twitter}
  amazon: {dataset: amazon}
  airline: {dataset: airline}
variants:
  ours: {method: cisea_mrfe}
