"""A randomly initialised open_clip model, small enough to make in a test."""

import json

import torch

CONFIG = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 16, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 24, "width": 16, "heads": 2, "layers": 1},
}
CONCEPTS = (
    *("red", "green", "blue", "wide", "tall", "thin", "square", "flat"),
    *("bright", "dark", "large", "small", "upright", "level", "solid", "narrow"),
)


def tiny_clip(folder, seed=0):
    """Write the model to `folder`, and return its SPEC."""
    import open_clip  # The GPU check imports this module where there is no open_clip.

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    torch.manual_seed(seed)
    torch.save(open_clip.CLIP(**CONFIG).state_dict(), folder / "open_clip_pytorch_model.bin")
    return f"open_clip:local-dir:{folder}"
