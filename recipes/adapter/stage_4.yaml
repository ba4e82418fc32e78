# Mostly emoji. Each is two or three byte tokens that it shares with others, so it takes many updates to learn.
seed: 4
learning_rate: 4.0e-4
polarity_weight_on_stars: 0.05
batch_tokens: 384
mix:
  dynasent: [350, 300, 300]
  tweeteval: [150, 200, 150]
  goemotions: [90, 50, 50, 110, 110, 90, 60]
  clothing: [50, 90, 140, 140, 80]
  mams_terms: [25, 25, 25]
  composed_reviews: 200
  emoji: 6000
  negation: 150
  short_texts: 200
