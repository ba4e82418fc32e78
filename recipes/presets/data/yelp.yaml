# Yelp reviews with one to five stars. No class is dropped; --fold_stars would drop three stars.
dataset: Yelp/yelp_review_full
domain: restaurant
