"""The one search: step rules, stages and the two lowerings."""
