# For the daily loop: one seed, no search, and only the analyses that need no further predictions.
seeds: 1
tune:
  trials: 0
diagnostics:
  learning_curve: false
  price_of_leakage: false
analyses:
  robustness: false
  explanations: false
  slices: false
