# Synthetic notes about parcels, each with any number of topics: testonce run experiment=parcel_topics
task: multilabel
data:
  loader:
    _target_: testonce.data.examples.parcel_notes.generate_topics
    seed: 0
  name: parcel_topics (synthetic)
  target: topics
  text: note
  subgroups: channel
preprocess:
  char_ngrams: 0
card:
  intended_use: A demonstration of multilabel classification.
  population: Notes made from templates. None was written by a person.
