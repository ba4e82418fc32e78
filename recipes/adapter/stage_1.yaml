# A list has a row count for each class, in the order of the data set's label codes.
seed: 1
learning_rate: 5.0e-4
mix:
  dynasent: [2200, 1600, 2200]
  tweeteval: [1000, 1000, 1000]
  goemotions: [600, 250, 250, 900, 800, 600, 400]
  clothing: [280, 300, 300, 320, 320]
  mams_terms: [170, 160, 170]
  mams_categories: [100, 100, 100]
  emoji: 700
  negation: 400
  short_texts: 400
