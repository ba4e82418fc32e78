# The second paper's own model on all of IMDb, sized for two CPU cores. It does not start from adaptive_scl_paper,
# which pins the precision: here the hardware chooses that. Rows are grouped by length, and attention has no dropout.
preset: [adaptive_scl, imdb]
class_names: [negative, positive]
backbone: google-bert/bert-base-uncased
use_sentiment_adapter: false
template: "{text}"
max_length: 512
calibrate: false
repeat_rare_classes: false
num_train_epochs: 1  # of the paper's 12
global_batch_size: 32
per_device_train_batch_size: 32
learning_rate: 3e-5
head_learning_rate: 3e-5
weight_decay: 0.01
warmup_steps: 0.1
eval_strategy: "no"
save_steps: 100
seed: 42
