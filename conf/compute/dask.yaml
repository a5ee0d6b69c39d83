# Fits run on the Dask cluster at compute.address.
kind: dask
