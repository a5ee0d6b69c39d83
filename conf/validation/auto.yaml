# A holdout, or repeated k-fold on small data.
kind: auto
