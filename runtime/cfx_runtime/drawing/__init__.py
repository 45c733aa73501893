"""Drawing with Pillow. Nothing here knows an `Explanation`; `figures.py` puts the two together."""
