"""The sealed test set and the rules of the ledger."""
