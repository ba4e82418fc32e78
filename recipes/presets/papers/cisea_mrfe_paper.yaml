# "Multi-refined Feature Enhanced Sentiment Analysis Using Contextual Instruction", Table 3.
preset: [textbook_training, cisea_mrfe]
template: review
use_prefix: true
use_slot: false  # Eq. 17 reads MRFE alone
generator: google-t5/t5-small
augment_kinds: [fill]  # asked for a style, t5-small echoes the prompt
augment_ratio: 1  # the paper gives neither this number nor the next
augment_top_k: 3
use_sade: true
depthwise: true
kernel_sizes: [1, 3, 5, 7]
sade_size: 128
use_eece: true
lstm_size: 64
attention_size: 32
use_emotions: true
use_modifiers: true
attenuation: 0.5
modifier_scope: 4
fusion: attention
supcon_weight: 0
num_frozen_layers: 0
freeze_embeddings: false
num_train_epochs: 20
global_batch_size: 64
per_device_train_batch_size: 16  # at most; accumulation makes up the rest
learning_rate: 2e-5
head_learning_rate: 2e-5
weight_decay: 1e-5
lr_scheduler_type: constant  # the paper names no schedule
warmup_steps: 0
