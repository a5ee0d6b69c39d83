# A frozen sentence encoder, and logistic regression on its standardised vectors.
kind: embedding
name: sentence-transformers/all-MiniLM-L6-v2
_target_: sklearn.linear_model.LogisticRegression
params:
  C: 0.1
  max_iter: 1000
search:
  C: [0.01, 0.03, 0.1, 1.0]
