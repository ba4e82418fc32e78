# RoBERTa-base on all of IMDb, sized for two CPU cores: see docs/results.md.
preset: [imdb]
class_names: [negative, positive]
method: cisea_mrfe
backbone: FacebookAI/roberta-base
use_sentiment_adapter: false
template: review
max_length: 512
num_frozen_layers: 3  # saves a sixth of the time
num_train_epochs: 1
global_batch_size: 16
learning_rate: 2e-5
head_learning_rate: 3e-4
warmup_steps: 0.06
eval_strategy: "no"  # the rate falls to zero, so the last step is the one to keep
save_steps: 100
seed: 42
