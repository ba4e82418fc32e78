# Table 6's "w/o SADE": ordinary convolutions in its place.
depthwise: false
