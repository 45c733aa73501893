"""CounTEX: concept directions from CLIP, and maps between CLIP and a classifier."""
