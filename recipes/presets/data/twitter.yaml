# Sentiment140 (Go et al. 2009). Drops class 2, neutral, which the test split has and the training split lacks.
dataset: stanfordnlp/sentiment140
dataset_revision: refs/convert/parquet  # the main branch has a loading script, which `datasets` no longer runs
drop_classes: [2]
class_names: [negative, positive]
template: tweet
