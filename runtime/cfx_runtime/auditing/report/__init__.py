"""The page that an audit writes.

A section is a file with a function from `Sources` to a `Section`, and an entry in `page.py`.
"""
