"""CounTEX: a search among concepts, with the evidence for them and their maps."""
