# The sum of SADE's and EECE's summaries.
fusion: sum
