# Both models on the papers' backbones.
split: validation
sizes: [256]
seeds: [1]
settings:
  use_sentiment_adapter: false
  dataset: twitter
  max_eval_samples: 1000
variants:
  cisea_mrfe: {method: cisea_mrfe}
  adaptive_scl: {method: adaptive_scl}
search:
  backbone:
    - google-bert/bert-base-uncased
    - FacebookAI/roberta-base
    - distilbert/distilbert-base-uncased
    - facebook/bart-base
    - openai-community/gpt2
