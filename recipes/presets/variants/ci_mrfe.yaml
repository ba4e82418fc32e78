# CI-MRFE: no augmentation.
preset: [cisea_mrfe]
augment: false
