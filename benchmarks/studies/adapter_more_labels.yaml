# The adapter with more labels, with one seed. few_labels.yaml and two_thousand.yaml have the other baselines.
split: test
seeds: [1]
settings:
  max_length: 96
  max_eval_samples: 1000
variants:
  ours on twitter: {method: cisea_mrfe, dataset: twitter, sizes: [2000, 256]}
  plain on airline: {method: plain, dataset: airline, sizes: [2000, 256]}
  ours on airline: {method: cisea_mrfe, dataset: airline, sizes: [2000, 256]}
  ours on yelp: {method: cisea_mrfe, dataset: yelp, sizes: [256]}
