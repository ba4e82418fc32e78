# Mostly ratings. At full weight, polarity labels keep the star scale from predicting its middle ratings.
seed: 3
learning_rate: 5.0e-4
polarity_weight_on_stars: 0.05
mix:
  dynasent: [900, 800, 800]
  tweeteval: [350, 450, 300]
  goemotions: [280, 150, 150, 350, 350, 300, 200]
  clothing: [300, 500, 700, 700, 450]
  mams_terms: [70, 70, 70]
  mams_categories: [30, 30, 30]
  composed_reviews: 1500
  emoji: 400
  negation: 300
  short_texts: 300
