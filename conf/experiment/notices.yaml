# Synthetic notices and three imaginary translation systems: testonce score experiment=notices
task: generation
data:
  loader:
    _target_: testonce.data.examples.notices.generate
    seed: 0
  name: notices (synthetic)
  text: source
  target: [reference_a, reference_b]
  prediction: [careful, steady, hasty]
  group: document
  subgroups: domain
card:
  intended_use: A demonstration of scoring translations.
  population: German notices made from templates, with errors drawn at random. Nothing was translated.
