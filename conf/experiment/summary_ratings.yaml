# Synthetic ratings of three systems' summaries. Run it with: testonce score experiment=summary_ratings
task: ratings
data:
  loader:
    _target_: testonce.data.examples.summary_ratings.generate
    seed: 0
    articles: 60
  name: summary_ratings (synthetic)
  item: article
  rater: rater
  target: [relevance, fluency]
  scale: ordinal
  score: overlap
ratings:
  system: system
card:
  intended_use: A demonstration of rater agreement on synthetic ratings. No person gave them.
