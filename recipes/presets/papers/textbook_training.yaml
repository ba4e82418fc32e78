# What both papers' runs have in common: BERT-base, fine-tuned with none of our shortcuts or additions.
backbone: google-bert/bert-base-uncased
use_sentiment_adapter: false
max_length: 512
dropout: 0.1
attention_dropout: 0.1
lora: false
use_cues: false
calibrate: false
repeat_rare_classes: false
optim: adamw_torch
bf16: false
max_steps: -1
train_sampling_strategy: random
eval_strategy: epoch
metric_for_best_model: accuracy
