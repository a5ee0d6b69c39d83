# Synthetic customers in four planted segments. The segment is only compared with the clusters.
task: clustering
data:
  loader:
    _target_: testonce.data.examples.shoppers.generate
    seed: 0
    customers: 2000
  name: shoppers (synthetic)
  target: segment
  subgroups: region
  drop: region
card:
  intended_use: A demonstration of clustering on synthetic customers.
  population: Generated customers of a shop. None is a real person.
