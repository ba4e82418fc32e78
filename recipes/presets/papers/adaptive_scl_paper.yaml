# "Dynamic Adaptive Attention and Supervised Contrastive Learning: A Novel Hybrid Framework for Text Sentiment
# Classification". The config gates the top six of twelve layers and freezes the rest. That rule is the paper's, and
# two numbers in its place would freeze a six-layer backbone whole.
preset: [textbook_training, adaptive_scl]
template: "{text}"
augment: false
use_gating: true
gate_size: 64
rescale_gates: true
supcon_weight: 0.3
supcon_temperature: 0.07
projection_size: 256
freeze_embeddings: true
num_train_epochs: 12
global_batch_size: 32
per_device_train_batch_size: 32  # the contrastive loss does not see across accumulation steps
learning_rate: 3e-5
head_learning_rate: 3e-5
weight_decay: 0.01
lr_scheduler_type: linear
warmup_steps: 0.1
early_stopping_patience: 3  # our choice
