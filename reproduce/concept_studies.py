"""The studies behind the CounTEX tables. Each gives the rows of one table."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.markdown_tables import Cell
from cfx_training.countex.concepts import concept_bank
from cfx_training.countex.projectors import ProjectorKind, fit_projectors, nmse
from cfx_training.evaluation.concept_metrics import concept_metrics, weight_matrix
from cfx_training.evaluation.intervals import Estimate, Metrics, as_cells, mean, share
from reproduce.concept_models import ConceptModel

Row = dict[str, Cell]

_TOP_CONCEPTS = 5
_REFITS = 4
_SHUFFLES = 5
_KINDS: tuple[ProjectorKind, ...] = ("ridge", "mlp")


def against_cce(model: ConceptModel) -> Row:
    searches = {
        "CCE": model.cce(),
        "CounTEX": model.search("countex", "adaptive"),
        "CounTEX, SGD": model.search("countex", "sgd"),
    }
    return as_cells({name: _metrics(model, each)["AUROC"] for name, each in searches.items()})


def anchoring(model: ConceptModel) -> Row:
    """`kept` is the share of predictions that the paper's form keeps before any concept moves."""
    run = model.run
    assert run.projectors
    round_trip = run.projectors[1](run.projectors[0](run.held_out))
    kept = run.top(round_trip).argmax(1) == run.top(run.held_out).argmax(1)
    metrics = {"kept at w = 0, unanchored": share(kept.numpy())}
    for name, method in (("unanchored", "countex-unanchored"), ("anchored", "countex")):
        metrics[f"AUROC, {name}"] = _metrics(model, model.search(method, "adaptive"))["AUROC"]
    return as_cells(metrics)


def shuffled_names(model: ConceptModel) -> Estimate | None:
    """The AUROC when each search's weights go to the wrong concepts, through a shuffled bank."""
    results = []
    for seed in range(_SHUFFLES):
        order = torch.randperm(len(model.run.bank), generator=torch.Generator().manual_seed(seed))
        results += model.search("countex", "adaptive", bank=model.run.bank[order])
    return _metrics(model, results)["AUROC"]


def rewording(model: ConceptModel, wordings: Sequence[tuple[str, str]]) -> Iterator[Row]:
    """Each wording is a template and its neutral prompt, compared with the run's own."""
    own = _weights(model, model.search("countex", "adaptive"))
    for template, neutral in wordings:
        prompts = replace(model.vocabulary.prompts, neutral=neutral, templates={"": template})
        bank = concept_bank(model.space, model.vocabulary.concepts, prompts)
        results = model.search("countex", "adaptive", bank=bank)
        correlation = mean(_spearman(own, _weights(model, results)))
        yield {"template": template} | as_cells({"rank correlation": correlation})


def refits(model: ConceptModel) -> Iterator[Row]:
    """Each fit sees a random half of the training images. All pairs of fits are compared."""
    fits: dict[str, list[NDArray[Any]]] = {"CounTEX": [], "CCE": []}
    for seed in range(_REFITS):
        rows = torch.randperm(len(model.features), generator=torch.Generator().manual_seed(seed))
        rows = rows[: len(rows) // 2]
        projectors = fit_projectors("ridge", model.features[rows], model.embeddings[rows], seed)
        results = model.search("countex", "adaptive", projectors=projectors)
        fits["CounTEX"].append(_weights(model, results))
        fits["CCE"].append(_weights(model, model.cce(rows, seed)))
    for method, weights in fits.items():
        pairs = list(itertools.combinations(weights, 2))
        measures = {"rank correlation": _spearman, f"top {_TOP_CONCEPTS} shared": _top_shared}
        by_image = {name: np.mean([f(*pair) for pair in pairs], 0) for name, f in measures.items()}
        yield {"method": method} | as_cells({name: mean(x) for name, x in by_image.items()})


def projector_errors(
    train: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor], count: int
) -> Metrics:
    """Each pair holds features and CLIP embeddings."""
    rows = torch.randperm(len(train[0]), generator=torch.Generator().manual_seed(0))[:count]
    (f, p), errors = held_out, Metrics()
    for kind in _KINDS:
        g_proj, g_inv = fit_projectors(kind, train[0][rows], train[1][rows], seed=0)
        errors[f"projector, {kind}"] = mean(nmse(g_proj(f), p).numpy())
        errors[f"inverse, {kind}"] = mean(nmse(g_inv(p), f).numpy())
    return dict(sorted(errors.items(), reverse=True))


def _metrics(model: ConceptModel, results: Sequence[Explanation]) -> Metrics:
    return concept_metrics(results, model.run.concepts, model.truth)


def _weights(model: ConceptModel, results: Sequence[Explanation]) -> NDArray[np.float64]:
    return weight_matrix(results, model.run.concepts)


def _spearman(one: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """For each row. Dense weights have no ties."""
    ranks = (weights.argsort(1).argsort(1) for weights in (one, other))
    return np.array([np.corrcoef(pair)[0, 1] for pair in zip(*ranks, strict=True)])


def _top_shared(one: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    tops = (np.abs(weights).argsort(1)[:, -_TOP_CONCEPTS:] for weights in (one, other))
    return np.array([np.isin(a, b).mean() for a, b in zip(*tops, strict=True)])
