# CISEA-EECE: no SADE.
preset: [cisea_mrfe]
use_sade: false
