"""The stored bundle: its manifest, and the reader that checks it."""
