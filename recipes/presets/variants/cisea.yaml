# CISEA: no MRFE.
preset: [cisea_sade, cisea_eece]
