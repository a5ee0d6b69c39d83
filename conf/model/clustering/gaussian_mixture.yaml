kind: gaussian_mixture
_target_: sklearn.mixture.GaussianMixture
params:
  n_components: 3
  n_init: 3
  # One-hot and constant columns have no variance within a cluster.
  reg_covar: 0.001
search:
  n_components: [2, 3, 4, 5, 6, 7, 8, 9]
