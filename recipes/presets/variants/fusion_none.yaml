# Eq. 16's max-pool alone.
fusion: "none"
