"""Runs and bundles of every kind, on made-up shapes. The tests and the GPU check share them."""

import pickle
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

import cfx_export
import cfx_training
from cfx_export.exporting import plan_run
from cfx_export.search.plans import Choices
from cfx_training.runs import read_run
from examples.keep_the_top import keep_the_top
from tests.adjust import casts
from tests.flawed_parts import SPOTS, spot_cnn, spotted
from tests.shapes import (
    CLASSES,
    LABELS,
    shapes,
    trained_label_cnn,
    trained_shapes_cnn,
    write_class_folders,
)
from tests.tiny_clip import CONCEPTS, tiny_clip

THRESHOLDS = (0.3, 0.8)
# For an export that is not about edits, which take longer to build and check.
CLARITY_ALONE = {"methods": ["clarity"]}


def fewest_changes(case):
    log_probability = (case.log_probabilities * case.goal).sum(1)
    return 0.01 * case.vector.abs().sum(1) - log_probability, log_probability + 0.5


def shared(make):
    """Made by the first process that asks for it, and then found in the folder by the others."""

    def get(self):
        record = self.folder / f"{make.__name__}.made"
        with FileLock(record.with_suffix(".lock")):
            if not record.exists():
                record.write_bytes(pickle.dumps(make(self)))
            return pickle.loads(record.read_bytes())

    return cached_property(get)


class TinyRuns:
    """Each is made on first use. The networks are seeded, so every process trains the same."""

    def __init__(self, folder):
        self.folder = folder

    @cached_property
    def cnn(self):
        return trained_shapes_cnn()

    @shared
    def clip(self):
        return tiny_clip(self.folder / "clip")

    @shared
    def clarity_run(self):
        cfx_training.train_clarity(shapes(600), run := self.folder / "clarity", epochs=12)
        return run

    @shared
    def baselines_run(self):
        return self.clarity_again("baselines", baselines=True, adversarial=True)

    @shared
    def countex_run(self):
        images, labels = shapes(30, seed=3)
        write_class_folders(examples := self.folder / "examples", images, labels)
        write_class_folders(examples, images[::2], ["even"] * 15)
        return self.countex("countex", concept_images=examples)

    @shared
    def clarity(self):
        return self.export(self.clarity_run, **CLARITY_ALONE)

    @shared
    def baselines(self):
        objectives = {"keep-the-top": keep_the_top}
        return self.export_every_method(self.baselines_run, objectives=objectives)

    @shared
    def users_model(self):
        run = self.clarity_again("users-model", classifier=self.described())
        return self.export(run, methods=["clarity", "revise", "edit"])

    @shared
    def onnx_model(self):
        file, example = self.folder / "model.onnx", (torch.rand(1, 3, 14, 18),)
        torch.onnx.export(self.cnn, example, file, verbose=False)
        model = self.described(factory=None, onnx=str(file))
        return self.export(self.clarity_again("onnx-model", classifier=model), **CLARITY_ALONE)

    @property
    def marks(self):
        """A stored `edit` for the spotted plates, with defect patches, which no export makes."""
        return Path(__file__).parent / "fixtures" / "v3" / "defect-patches"

    @shared
    def patches_run(self):
        images, labels = spotted(150)
        write_class_folders(plates := self.folder / "plates", images, np.array(SPOTS)[labels])
        model = {"factory": spot_cnn(), "height": 24, "width": 30, "classes": SPOTS}
        cfx_training.train_patches(plates, run := self.folder / "patches", model)
        return run

    @shared
    def patches(self):
        return self.export(self.patches_run)

    @shared
    def casts_run(self):
        run = self.folder / "casts"
        cfx_training.train_patches(casts.cast_pictures(30), run, casts.described())
        return run

    @shared
    def casts(self):
        return self.export(self.casts_run, pictures=False)

    @shared
    def words_and_patches(self):
        model = {"factory": spot_cnn(), "height": 24, "width": 30, "classes": SPOTS}
        words = {"words": True, "clip": self.clip, "concepts": CONCEPTS}
        cfx_export.build(spotted(60), bundle := self.folder / "words.bundle", model, **words)
        return bundle

    @shared
    def label_patches(self):
        model = {"factory": spot_cnn(as_labels=True), "height": 24, "width": 30}
        model |= {"classes": SPOTS[1:], "output": "label_logits"}
        cfx_export.build(spotted(60), bundle := self.folder / "label-patches.bundle", model)
        return bundle

    @shared
    def concepts(self):
        return self.export_every_method(self.countex_run, objectives={"own": fewest_changes})

    @shared
    def mlp_projector(self):
        return self.export(self.countex("mlp", projector="mlp"))

    @shared
    def early_split(self):
        return self.export(self.countex("early", self.described(split="stem")))

    @shared
    def linear(self):
        return self.export(self.countex("linear", "linear"))

    @shared
    def half_clarity(self):
        return self.export(self.clarity_run, "-half", fp16=True, **CLARITY_ALONE)

    @shared
    def half_concepts(self):
        return self.export(self.countex_run, "-half", fp16=True)

    @cached_property
    def label_cnn(self):
        return trained_label_cnn(self.cnn)

    @shared
    def label_pictures(self):
        run = self.clarity_again("label-pictures", classifier=self.labelled(self.label_cnn))
        return self.export(run, **CLARITY_ALONE)

    @shared
    def label_concepts(self):
        model = torch.nn.Sequential(*self.label_cnn, torch.nn.Sigmoid())
        run = self.countex("label-concepts", self.labelled(model, "label_probabilities"))
        return self.export(run, objectives={"own": fewest_changes})

    def labelled(self, model, output="label_logits"):
        keys = {"classes": LABELS, "output": output, "threshold": THRESHOLDS}
        return self.described(factory=model, split=None, **keys)

    def described(self, **keys):
        model = {"factory": self.cnn, "height": 14, "width": 18, "classes": CLASSES}
        return model | {"split": "pool"} | keys

    def clarity_again(self, name, **settings):
        run = self.folder / name
        cfx_training.train_clarity(shapes(600), run, epochs=2, reuse=self.clarity_run, **settings)
        return run

    def countex(self, name, classifier=None, **settings):
        settings = {"clip": self.clip, "concepts": CONCEPTS, "subject": "shape"} | settings
        run = self.folder / name
        cfx_training.train_countex(shapes(150), run, classifier or self.described(), **settings)
        return run

    def export(self, run, suffix="", **settings):
        cfx_export.export(run, bundle := run.with_name(f"{run.name}{suffix}.bundle"), **settings)
        return bundle

    @torch.no_grad()
    def export_every_method(self, run, **settings):
        """The names come from the export, so a new method is covered without a change here."""
        return self.export(run, methods=[*plan_run(read_run(run), Choices()).methods], **settings)


BUNDLES = (
    *("baselines", "users_model", "onnx_model", "half_clarity", "marks"),
    *("concepts", "mlp_projector", "early_split", "linear", "half_concepts"),
    *("label_pictures", "label_concepts", "patches", "label_patches", "casts"),
)


def shape_cases(count, seed=9):
    """New images, each with another class as its target."""
    shifts = np.random.default_rng(seed).integers(1, 3, count)
    return shapes(count, seed=seed)[0], ((np.arange(count) + shifts) % 3).tolist()
