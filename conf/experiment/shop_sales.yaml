# Synthetic daily sales of 30 shops: forecast two weeks ahead, knowing the planned promotions.
task: forecasting
data:
  loader:
    _target_: testonce.data.examples.shop_sales.generate
    seed: 0
  name: shop sales (synthetic)
  series: shop
  time: date
  target: sold
  subgroups: [location]
forecast:
  horizon: 14
  known: [promotion]
card:
  intended_use: A demonstration of a backtest on synthetic sales.
  out_of_scope: Ordering stock for a real shop.
