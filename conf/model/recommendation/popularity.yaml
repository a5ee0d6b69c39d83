# The baseline, for when it is the model to deploy.
kind: popularity
_target_: testonce.runtime.catalogue_models.Popularity
