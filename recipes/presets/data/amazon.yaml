# Amazon reviews: negative (one or two stars) and positive (four or five). The set itself leaves out three stars.
dataset: fancyzhx/amazon_polarity
domain: product
