# Synthetic sentences and two imaginary taggers: testonce score experiment=parcel_entities
task: tagging
data:
  loader:
    _target_: testonce.data.examples.parcel_notes.generate_entities
    seed: 0
  name: parcel_entities (synthetic)
  target: tags
  prediction: [large, small]
  group: thread
  subgroups: channel
card:
  intended_use: A demonstration of scoring tagged entities.
  population: Sentences made from templates, with errors drawn at random. Nobody wrote them.
