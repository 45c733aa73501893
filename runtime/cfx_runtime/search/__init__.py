"""From checked options to explanations, on either driver."""
