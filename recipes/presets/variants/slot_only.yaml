# The label slot, and no words in front of the text.
use_prefix: false
use_slot: true
