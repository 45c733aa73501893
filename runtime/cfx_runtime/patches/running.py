"""Run the method `patch` on a batch, and give the tensors that it declares."""

from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from cfx_runtime.answers.changes import Change
from cfx_runtime.bundle.declarations import MASK, PATCH, SOURCE_PROBABILITY
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.deadlines import Deadline, in_time
from cfx_runtime.drivers.protocol import Driver, Tensors
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.targets import RUNNER_UP
from cfx_runtime.patches.areas import Floats
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.evidence import Attribution, Classifier, Prediction
from cfx_runtime.patches.search import Edit, Goal, PatchSearch
from cfx_runtime.warning_codes import NO_TARGET_IMAGES

# A driver serves one bundle, under any number of explainers.
_banks: WeakKeyDictionary[Driver, Bank] = WeakKeyDictionary()


class Patcher:
    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        if (method := bundle.manifest.methods.get(PATCH)) is None or not method.patches:
            raise InputError("this bundle has no patches; make one that has them with cfx build")
        if driver not in _banks:
            _banks[driver] = Bank.read(bundle.files[method.patches])
        self._method, self.bank = method, _banks[driver]
        self.classifier = Classifier(bundle.manifest, method, driver)

    def evidence(self, picture: Pixels, asked: int) -> Floats:
        outcome = self.classifier.predict(picture).own if asked == RUNNER_UP else asked
        return self.classifier.attribute(picture, outcome)[1].evidence(picture.shape)

    def warm_up(self, picture: Pixels) -> None:
        self.classifier.attribute(picture, self.classifier.predict(picture).own)
        self.bank.warm_up()

    def search(
        self, inputs: Tensors, deadline: Deadline
    ) -> tuple[Tensors, Sequence[tuple[Change, ...]]]:
        """The tensors are as a driver's search gives them."""
        rows, declared = len(inputs["pixels"]), self._method.outputs

        def has_time(row: int) -> bool:
            return bool(np.broadcast_to(in_time(deadline), rows)[row])

        done = [self._one(inputs, row, partial(has_time, row)) for row in range(rows)]
        columns = sorted((x.column, name) for name, x in declared.items() if not x.shape)
        outputs = {
            declared["score"].tensor: np.array([[x[name] for _, name in columns] for x, _ in done]),
            declared["answer"].tensor: np.array([edit.picture for _, edit in done]),
            declared[MASK].tensor: np.array([edit.mask for _, edit in done]),
            "running": np.array([[report["running"]] for report, _ in done]),
        }
        return outputs, [edit.changes for _, edit in done]

    def _first_look(self, picture: Pixels, asked: int) -> tuple[Prediction, Attribution | None]:
        """With the attribution for the target, unless there is no gradient to give it cheaply."""
        if not self.classifier.has_gradient:
            return self.classifier.predict(picture), None
        if asked == RUNNER_UP:
            asked = self.classifier.predict(picture).source_and_target(asked)[1]
        before, attribution = self.classifier.attribute(picture, asked)
        is_turned_off = before.source_and_target(asked)[1] != asked
        return before, -attribution if is_turned_off else attribution

    def _one(
        self, inputs: Tensors, row: int, has_time: Callable[[], bool]
    ) -> tuple[dict[str, float], Edit]:
        picture, options = inputs["pixels"][row], self._method.options
        value = {name: float(inputs[x.tensor][row, x.column]) for name, x in options.items()}
        before, attribution = self._first_look(picture, asked := int(value["target"]))
        source, target = before.source_and_target(asked)
        region = inputs[self._method.inputs["region"].tensor][row] > 0
        goal = Goal(source, target, value["confidence"], region, bool(value["add"]))
        search = PatchSearch(self.classifier, self.bank, goal, int(value["max_steps"]), has_time)
        edit = Edit(picture, np.zeros(region.shape, np.float32), before, attribution)
        if source != target:
            edit = search.run(edit)
        report = {
            "source_index": source,
            "target_index": target,
            "probability_before": before.probabilities[target],
            SOURCE_PROBABILITY: before.probabilities[source],
            "steps": search.steps,
            "score": goal.score(edit),
            "probability": edit.prediction.probabilities[target],
            "confirmed": edit.prediction.leads[target] > 0,
            "distance": abs(edit.picture.astype(np.int16) - picture).sum() / 255,
            "novelty": before.novelty,
            NO_TARGET_IMAGES.code: source != target and target not in self.bank.uses[:, 0],
            "running": not has_time(),
        }
        return {name: float(x) for name, x in report.items()}, edit
