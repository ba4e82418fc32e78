# XLM-RoBERTa's only stage. Its texts are English, and the backbone carries what it learns to other languages.
seed: 6
learning_rate: 4.0e-4
polarity_weight_on_stars: 0.05
batch_tokens: 384
mix:
  dynasent: [750, 650, 750]
  tweeteval: [750, 750, 700]
  goemotions: [220, 110, 110, 280, 250, 250, 140]
  clothing: [40, 50, 50, 50, 40]
  written_reviews: [80, 80, 80, 80, 80]
  mams_terms: [100, 110, 100]
  aspect_sentences: 250
  aspect_clauses: 250
  emoji: 700
  negation: 150
  short_texts: 250
