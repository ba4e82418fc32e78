# Neither adaptive attention nor the contrastive loss.
preset: [without_adaptive_attention, without_supcon]
