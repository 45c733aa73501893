"""CLIP models from open_clip or Hugging Face, behind one interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.data_sets import fingerprint
from cfx_training.user_model.classifier import Classifier, Normalised
from cfx_training.user_model.loading.hubs import from_processor, loading
from cfx_training.user_model.onnx_graphs.modules import quiet
from cfx_training.user_model.storing.programs import module_digest

SIGLIP = "hf:google/siglip-base-patch16-224"
# The paper's.
OPENAI_CLIP = "open_clip:ViT-B-32-quickgelu/openai"
DEFAULT_CLIP = SIGLIP


@dataclass(frozen=True)
class Clip:
    """Both encoders give unit vectors. `count_tokens` includes the special ones."""

    model: nn.Module
    image_encoder: Classifier
    encode_text: Callable[[Sequence[str]], Tensor]
    count_tokens: Callable[[str], int]
    context_length: int

    @cached_property
    def digest(self) -> str:
        network = self.image_encoder.network
        transform = self.image_encoder.preprocessing, network.mean.tolist(), network.std.tolist()
        return fingerprint(module_digest(self.model), transform)

    def check_length(self, prompt: str) -> None:
        count = self.count_tokens(prompt)
        if count > self.context_length:
            raise InputError(
                f"the prompt {prompt[:60]!r}... has {count} tokens, and this CLIP reads "
                f"{self.context_length}; shorten the concept"
            )


class _UnitEmbedding(nn.Module):
    def __init__(self, tower: nn.Module, projection: nn.Module | None = None) -> None:
        super().__init__()
        self.tower, self.projection = tower, projection or nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        output = self.tower(images)
        embedding: Tensor = self.projection(getattr(output, "pooler_output", output))
        return embedding * embedding.square().sum(1, keepdim=True).rsqrt()


def load_clip(spec: str) -> Clip:
    source, _, name = spec.partition(":")
    loaders = {"open_clip": _open_clip, "hf": _hugging_face}
    if source not in loaders or not name:
        raise InputError(f"unknown CLIP {spec!r}; give open_clip:MODEL/WEIGHTS or hf:NAME")
    with loading(spec), quiet():
        return loaders[source](name)


def _open_clip(name: str) -> Clip:
    import open_clip

    architecture, _, weights = (name, "", "") if ":" in name else name.partition("/")
    if ":" not in name and not weights:
        raise InputError(f"open_clip:{name} names no weights; write open_clip:{name}/WEIGHTS")
    # open_clip only warns if these weights were trained with the other activation.
    quick_gelu = open_clip.get_pretrained_cfg(architecture, weights).get("quick_gelu", False)
    model = open_clip.create_model(
        architecture, weights or None, force_quick_gelu=quick_gelu, require_pretrained=True
    ).eval()
    tokenizer, config = open_clip.get_tokenizer(architecture), model.visual.preprocess_cfg
    height, width = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
    if config["resize_mode"] != "squash" and (config["resize_mode"], height) != ("shortest", width):
        raise InputError(f"cfx cannot reproduce the {config['resize_mode']} resize of {name}")
    resize = None if config["resize_mode"] == "squash" else height
    length = tokenizer.context_length

    def count_tokens(prompt: str) -> int:
        tokens = tokenizer([prompt], context_length=4 * length)[0]
        padding = tokenizer([""], context_length=4 * length)[0][-1]
        return int((tokens != padding).nonzero().max()) + 1

    def encode_text(prompts: Sequence[str]) -> Tensor:
        tokens = tokenizer(list(prompts)).to(next(model.parameters()).device)
        return functional.normalize(model.encode_text(tokens), dim=1)

    encoder = Classifier(
        Normalised(_UnitEmbedding(model.visual), config["mean"], config["std"]),
        Preprocessing(height, width, 3, resize, config["interpolation"]),
        None,
    )
    return Clip(model, encoder, encode_text, count_tokens, length)


def _hugging_face(name: str) -> Clip:
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    if not hasattr(model, "get_text_features"):
        raise InputError(f"hf:{name} is not a CLIP or SigLIP model")
    processor = transformers.AutoProcessor.from_pretrained(name)
    length = model.config.text_config.max_position_embeddings

    def encode_text(prompts: Sequence[str]) -> Tensor:
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        tokens = processor.tokenizer(
            list(prompts), padding="max_length", max_length=length, return_tensors="pt"
        )
        output: Any = model.get_text_features(tokens["input_ids"].to(model.device))
        return functional.normalize(output.pooler_output, dim=1)

    tower = _UnitEmbedding(model.vision_model, getattr(model, "visual_projection", None))
    return Clip(
        model,
        from_processor(tower, processor.image_processor, None),
        encode_text,
        lambda prompt: len(processor.tokenizer(prompt, verbose=False)["input_ids"]),
        length,
    )
