"""The largest inputs that cfx accepts. Anything larger is refused before the work starts."""

MAX_PIXELS = 80_000_000
MAX_BATCH = 1_000_000
MAX_STEPS = 100_000
