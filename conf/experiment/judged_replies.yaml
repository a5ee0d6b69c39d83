# Synthetic verdicts on two systems. Run it with: testonce score experiment=judged_replies
task: judged
data:
  loader:
    _target_: testonce.data.examples.judged_replies.generate
  name: judged_replies (synthetic)
  id: id
  score: [brief, wordy]
  target: [brief_human, wordy_human]
judged:
  output: [brief_length, wordy_length]
card:
  intended_use: A demonstration of correcting a judge. Every verdict is simulated, also the human ones.
