# Each candidate is a whole fine-tuning, so nothing is searched unless model.search asks for it.
kind: transformer
name: distilbert/distilbert-base-uncased
_target_: testonce.runtime.fine_tuning.FineTuned
params:
  learning_rate: 5.0e-5
  epochs: 8
  batch_size: 16
  weight_decay: 0.01
  max_tokens: 256
  early_stopping: true
  patience: 2
