# CISEA-SADE: no EECE.
preset: [cisea_mrfe]
use_eece: false
