# A learned weighting of SADE's and EECE's summaries.
fusion: attention
