# Fit on train, choose on validation.
kind: holdout
