# No contextual instruction (Table 6).
preset: [prefix_only]
use_prefix: false
