# A small model answers a synthetic quiz. The number of examples is chosen on validation.
task: multiple_choice
data:
  loader:
    _target_: testonce.data.examples.quiz.generate
  name: quiz (synthetic)
split:
  validation: 0.35
  test: 0.45
model:
  kind: huggingface
  name: google/flan-t5-base
  search:
    shots: [0, 2]
seeds: 3
card:
  intended_use: A demonstration of the protocol on questions made from templates.
  out_of_scope: Any claim about what the model knows.
