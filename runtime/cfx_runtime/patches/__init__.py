"""The method `patch`: edits made of real pixels, found by a loop around a few graphs."""
