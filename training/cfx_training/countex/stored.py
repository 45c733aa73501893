"""What a CounTEX run holds, and how it is read back."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from cfx_runtime.bundle import records
from cfx_runtime.errors import InputError
from cfx_runtime.warning_codes import UNKNOWN_DOMAIN, Warnings
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.concept_scores import Evidence
from cfx_training.countex.concepts import Concept, Prompts
from cfx_training.countex.domain_fit import least_fit
from cfx_training.countex.grounding import Grounding
from cfx_training.countex.projectors import Projector
from cfx_training.runs import Run, tensor_file
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.heads import Pool
from cfx_training.user_model.storing.stored_networks import StoredNetwork

DOMAIN_FIT = "domain_fit"


@dataclass(frozen=True)
class Vocabulary:
    """The half of a run that needs no images."""

    clip: str
    clip_digest: str | None
    prompts: Prompts
    concepts: tuple[Concept, ...]

    @classmethod
    def read(cls, run: Run) -> tuple["Vocabulary", ClipSpace]:
        if run.index.kind != "countex":
            raise InputError(f"this needs a countex run, and was given a {run.index.kind} run")
        vocabulary = records.parse(cls, run.index.model["vocabulary"], "vocabulary")
        stored = run.tensors("clip.pt")
        keys = (bytes(row).hex() for row in stored["digests"].numpy())
        known = dict(zip(keys, stored["embeddings"], strict=True))
        return vocabulary, ClipSpace(vocabulary.clip, vocabulary.clip_digest, known)

    def stored(self, space: ClipSpace, bank: Tensor) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Its entry in the run's description, and its files."""
        digests = torch.tensor([list(bytes.fromhex(key)) for key in space.known], dtype=torch.uint8)
        clip = {"digests": digests, "embeddings": torch.stack([*space.known.values()])}
        files = {"clip.pt": tensor_file(clip), "bank.pt": tensor_file({"bank": bank})}
        return {"vocabulary": asdict(self)}, files


@dataclass(frozen=True)
class CountexRun:
    """`projectors` is `None` where the features are CLIP's own. `held_out` holds features.

    `cce` holds the names and directions of the concepts that were given as example images.
    `spatial_axes` are the axes of the features that are positions, where they are a map or tokens.
    A run of format 1 has no `grounding`. `warnings` hold for every answer in CLIP's words.
    """

    bottom: StoredNetwork
    top: StoredNetwork
    decision: Decision
    projectors: tuple[Projector, Projector] | None
    concepts: tuple[str, ...]
    bank: Tensor
    held_out: Tensor
    cce: tuple[tuple[str, ...], Tensor] | None = None
    spatial_axes: tuple[int, ...] = ()
    grounding: Grounding | None = None
    warnings: Warnings = ()

    def projected(self, features: Tensor) -> Tensor:
        """p = g_proj(f), of whole features."""
        pooled: Tensor = Pool(self.spatial_axes)(features)
        return self.projectors[0](pooled) if self.projectors else pooled

    def evidence(self, classes: int) -> Evidence | None:
        if self.grounding is None:
            return None
        return Evidence(self.grounding, self.bank, self.projected(self.held_out), classes)

    @classmethod
    def read(cls, run: Run) -> "CountexRun":
        projectors = cce = None
        if state := run.tensors("projectors.pt"):
            projectors = Projector.from_state(state, "0."), Projector.from_state(state, "1.")
        if "cce.pt" in run.files:
            cce = tuple(run.index.model["cce_concepts"]), run.tensors("cce.pt")["bank"]
        height, width, channels = run.index.preprocessing.shape
        held_out = run.tensors("samples.pt")["held_out"]
        vocabulary, space = Vocabulary.read(run)
        fit = run.index.model.get(DOMAIN_FIT)
        return cls(
            StoredNetwork.read(run, "bottom", (channels, height, width)),
            StoredNetwork.read(run, "top", tuple(held_out.shape[1:])),
            records.parse(Decision, run.index.model["decision"], "decision"),
            projectors,
            tuple(concept.name for concept in vocabulary.concepts),
            run.tensors("bank.pt")["bank"],
            held_out,
            cce,
            tuple(run.index.model["places"]),
            Grounding.read(run, space.known),
            (UNKNOWN_DOMAIN,) if fit is not None and fit < least_fit(vocabulary.clip) else (),
        )
