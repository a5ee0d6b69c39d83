# k-fold, with the whole search repeated inside each outer fold.
kind: nested
