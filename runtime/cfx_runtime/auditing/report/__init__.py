"""The page that an audit writes.

A section is a file in `templates/`, and an entry in `page.py`. The modules beside it choose and
arrange what a template shows, where that takes more than a loop.
"""
