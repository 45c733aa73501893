"""Check the options of a request, and take it to its explanations on either driver."""
