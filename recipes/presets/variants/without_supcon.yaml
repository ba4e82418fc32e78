# Adaptive attention alone.
preset: [adaptive_scl]
supcon_weight: 0
