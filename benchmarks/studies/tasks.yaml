# The rows of the few-shot aspect and multi-label runs, for `setfit_peer.py rows`.
split: test
seeds: [42]
settings:
  max_length: 512
variants:
  ours on aspects:
    dataset: restaurant_terms
    aspect_column: aspect
    class_names: [negative, neutral, positive]
    sizes: [128]
  ours on tags: {dataset: goemotions_multilabel, max_eval_samples: 1000, sizes: [256]}
