"""The user's networks as a run keeps them, without their code."""
