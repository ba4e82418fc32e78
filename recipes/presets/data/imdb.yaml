# Maas et al. 2011: negative and positive. No class is dropped. The unlabelled third split is not read.
dataset: stanfordnlp/imdb
domain: movie
