# The pretrained SADE and EECE against none. adapter.yaml has the runs with them.
split: test
seeds: [1, 2, 3]
sizes: [64]
settings:
  dataset: airline
  max_length: 96
  max_eval_samples: 1000
variants:
  without SADE and EECE: {use_sade: false, use_eece: false}
