# The whole of CISEA-MRFE: instruction, augmentation, SADE and EECE.
method: cisea_mrfe
augment: true
