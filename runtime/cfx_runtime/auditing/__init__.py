"""`cfx audit`: explain the errors on a labelled data set, and find what they share."""
