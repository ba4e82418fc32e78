# Adds long texts: reviews that are composed of DynaSent sentences.
seed: 2
learning_rate: 5.0e-4
mix:
  dynasent: [2900, 2000, 2600]
  tweeteval: [900, 1000, 800]
  goemotions: [600, 300, 300, 800, 750, 650, 400]
  clothing: [300, 450, 550, 550, 350]
  mams_terms: [200, 200, 200]
  mams_categories: [100, 100, 100]
  composed_reviews: 2000
  emoji: 700
  negation: 400
  short_texts: 400
