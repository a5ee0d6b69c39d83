# Synthetic deliveries: promise a time in minutes, where a minute late costs as much as three early.
task: regression
data:
  loader:
    _target_: testonce.data.examples.deliveries.generate
    seed: 0
  name: deliveries (synthetic)
  target: minutes
  time: ordered_at
  subgroups: [vehicle, weather]
costs:
  under_prediction: 3
  over_prediction: 1
card:
  intended_use: A demonstration of the protocol on synthetic delivery times.
  out_of_scope: Promising a time to a real customer.
