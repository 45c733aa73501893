"""The largest inputs that cfx accepts. Anything larger is refused before the work starts."""

MAX_PIXELS = 80_000_000
MAX_BATCH = 1_000_000
MAX_STEPS = 100_000
# Of the training pictures in a bundle.
MAX_PATCH_BYTES = 32_000_000
