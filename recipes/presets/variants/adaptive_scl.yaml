# Adaptive attention with supervised contrastive learning.
method: adaptive_scl
