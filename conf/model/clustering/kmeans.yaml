kind: kmeans
_target_: sklearn.cluster.KMeans
params:
  n_clusters: 3
  n_init: 10
search:
  n_clusters: [2, 3, 4, 5, 6, 7, 8, 9]
