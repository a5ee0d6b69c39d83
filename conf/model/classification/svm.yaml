# A linear SVM: on sparse text as good as logistic regression, and several times quicker.
kind: svm
_target_: sklearn.svm.LinearSVC
params:
  C: 0.5
  max_iter: 5000
search:
  C: [0.1, 0.25, 0.5, 1.0]
