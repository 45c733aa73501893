"""The HTTP server behind `cfx serve`. Its routes are public; its Python names are not."""
