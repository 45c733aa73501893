"""The kinds of answer. Nothing else in the runtime asks which kind it has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers.classifiers import Classifier
from cfx_runtime.answers.concepts import Concepts
from cfx_runtime.answers.pictures import Pictures
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.inputs.images import ImageSource

if TYPE_CHECKING:
    from cfx_runtime.answers.explanation import Explanation


class AnswerKind(Protocol):
    # The field of `Explanation` that holds such an answer.
    field: str

    def received(self, manifest: Manifest, method: Method, answers: NDArray[Any]) -> list[Any]:
        """The field's value for each row of the graph's `answer`."""

    def unchanged(self, manifest: Manifest, inputs: dict[str, NDArray[Any]], row: int) -> Any:
        """The field's value for an input that has the target already."""

    def confirms(self, result: "Explanation", classifier: Classifier) -> bool:
        """Whether a `found` answer bears out its claim, as far as the host can tell."""

    def words(self, result: "Explanation") -> str:
        """The changes, for the sentence. Empty if there are none to name."""

    def to_json(self, result: "Explanation") -> Any:
        """The field, as strict JSON."""

    def to_array(self, method: Method, result: "Explanation") -> NDArray[Any]:
        """The answer in a form that can be stored and subtracted."""

    def tensor_types(self, manifest: Manifest) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The server's outputs: the datatype of each, and the shape of a row."""

    def tensor(self, manifest: Manifest, name: str, results: Sequence["Explanation"]) -> list[Any]:
        """The rows of one of those outputs."""

    def picture(self, result: "Explanation") -> Image.Image | None:
        """The answer as a file of its own, if it has one."""

    def strip(
        self,
        title: str,
        result: "Explanation",
        image: ImageSource,
        regions: Sequence[Any],
        manifest: Manifest,
        method: Method,
        classifier: Classifier,
    ) -> Image.Image:
        """The answer's strip of a figure, beside the image that it explains and its regions."""


KINDS: dict[str, AnswerKind] = {"image": Pictures(), "concepts": Concepts()}
