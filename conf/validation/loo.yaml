# Leave out one row, group or set of duplicates at a time.
kind: loo
