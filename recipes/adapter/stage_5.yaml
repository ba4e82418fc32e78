# Every source, with a teacher's ratings, reviews of many domains and more aspects. RoBERTa-base has this stage alone.
seed: 5
learning_rate: 4.0e-4
polarity_weight_on_stars: 0.05
batch_tokens: 640
teacher: nlptown/bert-base-multilingual-uncased-sentiment
mix:
  dynasent: [1300, 900, 1300]
  composed_reviews: 1300
  tweeteval: [800, 850, 750]
  goemotions: [350, 170, 170, 450, 400, 400, 220]
  clothing: [130, 170, 200, 200, 170]
  written_reviews: [80, 80, 80, 80, 80]
  mams_terms: [400, 450, 400]
  mams_categories: [150, 120, 150]
  aspect_sentences: 900
  aspect_clauses: 700
  emoji: 2200
  negation: 250
  short_texts: 350
