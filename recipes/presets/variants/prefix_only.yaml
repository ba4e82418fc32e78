# The instruction's words in front of the text, and no label slot.
use_prefix: true
use_slot: false
