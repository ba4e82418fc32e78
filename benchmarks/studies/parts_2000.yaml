# The variants of parts_64.yaml at 2,000 labels, for one epoch.
split: validation
sizes: [2000]
seeds: [1, 2, 3]
settings:
  use_sentiment_adapter: false
  dataset: twitter
  max_eval_samples: 1000
  num_train_epochs: 1
variants:
  ours: {preset: [ci_mrfe]}
  with SEA: {preset: [cisea_mrfe]}
  no SADE: {preset: [cisea_eece], augment: false}
  no EECE: {preset: [cisea_sade], augment: false}
  no MRFE: {preset: [cisea], augment: false}
  no instruction: {preset: [ci_mrfe, without_ci]}
  adaptive: {preset: [adaptive_scl]}
  adaptive, no SupCon: {preset: [without_supcon]}
  adaptive, no gates: {preset: [without_adaptive_attention]}
  adaptive, neither: {preset: [without_both]}
