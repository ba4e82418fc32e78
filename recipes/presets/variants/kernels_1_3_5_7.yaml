# One of Table 2's kernel sets.
kernel_sizes: [1, 3, 5, 7]
