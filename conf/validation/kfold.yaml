# k-fold over the development rows, by the split's own rules.
kind: kfold
