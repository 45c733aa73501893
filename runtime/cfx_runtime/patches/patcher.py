"""Run the method `patch` on a batch, and give the tensors that it declares."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from cfx_runtime.array_maths import Floats
from cfx_runtime.bundle.declarations import MASK, OOD_SCORE, PATCH, SOURCE_PROBABILITY
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import Driver, Tensors
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.targets import RUNNER_UP
from cfx_runtime.patches.bank import Bank, Donors
from cfx_runtime.patches.goals import Options
from cfx_runtime.patches.model_calls import Classifier, Query
from cfx_runtime.patches.search import PatchSearch
from cfx_runtime.patches.turns import Batch, Turns
from cfx_runtime.warning_codes import NO_TARGET_IMAGES

# A driver serves one bundle, under any number of explainers.
_banks: WeakKeyDictionary[Driver, Bank] = WeakKeyDictionary()


class Patcher:
    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        if (method := bundle.manifest.methods.get(PATCH)) is None or not method.patches:
            raise InputError("this bundle has no patches; make one that has them with cfx build")
        if driver not in _banks:
            _banks[driver] = Bank.read(bundle.files[method.patches])
        self._method, self._driver, self.bank = method, driver, _banks[driver]
        self._white = bundle.manifest.preprocessing.white
        self.classifier = Classifier(bundle.manifest, method, driver)

    def evidence(self, picture: Pixels, asked: int) -> Floats | None:
        """`None` where the model gives NaN."""
        outcome = self.classifier.predict(picture).own if asked == RUNNER_UP else asked
        prediction, attribution = self.classifier.attribute(picture, outcome)
        if np.isnan(prediction.probabilities).any():
            return None
        return attribution.evidence(picture.shape)

    def donors(self, outcome: int) -> Donors:
        return self.bank.donors(outcome, self._white)

    def warm_up(self, pictures: Pixels) -> None:
        """Twice, since only the second run shows how long a step takes."""
        some = pictures if self._driver.prefers_batches else pictures[:1]
        outcomes = (None, 0) if self.classifier.has_gradient else (None,)
        for outcome in outcomes:
            for _ in range(2):
                self.classifier.reply([Query(picture, outcome) for picture in some])
        self.bank.warm_up(self._white)

    def turns(self) -> Turns:
        return Turns(self.classifier, self._driver)

    def batch(self, inputs: Tensors, deadline: Callable[[], float]) -> Batch:
        return Batch((self._search(inputs, row) for row in range(len(inputs["pixels"]))), deadline)

    def outputs(self, searches: Sequence[PatchSearch]) -> Tensors:
        """The tensors of searches that have ended, as a driver's search gives them."""
        declared, reports = self._method.outputs, [*map(self._report, searches)]
        columns = sorted((x.column, name) for name, x in declared.items() if not x.shape)
        return {
            declared["score"].tensor: np.array([[x[name] for _, name in columns] for x in reports]),
            declared["answer"].tensor: np.array([search.edit.picture for search in searches]),
            declared[MASK].tensor: np.array([search.edit.mask for search in searches]),
            "running": np.array([[search.ran_out_of_time] for search in searches]),
        }

    def _search(self, inputs: Tensors, row: int) -> PatchSearch:
        declared = self._method.options
        value = {name: float(inputs[x.tensor][row, x.column]) for name, x in declared.items()}
        options = Options(
            asked=int(value["target"]),
            least_log_odds=value["confidence"],
            region=inputs[self._method.inputs["region"].tensor][row] > 0,
            max_steps=int(value["max_steps"]),
            add=bool(value["add"]),
            borrow=bool(value["borrow"]),
            white=self._white,
        )
        return PatchSearch(inputs["pixels"][row], options, self.bank, self.classifier.has_gradient)

    def _report(self, search: PatchSearch) -> dict[str, float]:
        before, edit = search.before, search.edit
        source, target = search.goal.source, search.goal.target
        wants_donors = source != target and search.options.borrow
        report = {
            "source_index": source,
            "target_index": target,
            "probability_before": before.probabilities[target],
            SOURCE_PROBABILITY: before.probabilities[source],
            "steps": search.steps,
            "score": search.goal.score(edit),
            "probability": edit.prediction.probabilities[target],
            "confirmed": edit.prediction.leads[target] > 0,
            "distance": abs(edit.picture.astype(np.int32) - search.picture).sum() / self._white,
            OOD_SCORE: before.ood_score,
            NO_TARGET_IMAGES.code: wants_donors and target not in self.bank.uses[:, 0],
        }
        return {name: float(x) for name, x in report.items()}
