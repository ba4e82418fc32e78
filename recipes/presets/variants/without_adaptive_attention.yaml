# The contrastive loss alone.
preset: [adaptive_scl]
use_gating: false
