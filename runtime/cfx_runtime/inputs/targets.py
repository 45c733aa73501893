"""Resolve what a caller names as a target to a class index."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np

from cfx_runtime.errors import InputError, InputTypeError, unknown_name

Target = int | str | None
RUNNER_UP = -1


class ClassIndex:
    """A multi-label model's `absences`, such as `no scratch`, are numbered after its labels."""

    def __init__(self, classes: Sequence[str], absences: Sequence[str] = ()) -> None:
        self._count = len(classes)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(classes):
            self._by_name[name].append(index)
        own_names = set(classes)
        for index, name in enumerate(absences, self._count):
            if name not in own_names:
                self._by_name[name].append(index)

    def resolve(self, target: Target | InputError) -> int:
        """An error stands for a file's label that names no class, and fails that file alone."""
        if type(target) is int and 0 <= target < self._count:
            return target
        if target is None:
            return RUNNER_UP
        if isinstance(target, str):
            return self._named(str(target))
        if isinstance(target, InputError):
            raise InputError(*target.args)
        if isinstance(target, bool) or not isinstance(target, int | np.integer):
            raise InputTypeError(f"a target is a class index, a name or None, not {target!r:.60}")
        if not 0 <= target < self._count:
            raise InputError(f"unknown class {target}; indices run from 0 to {self._count - 1}")
        return int(target)

    def _named(self, name: str) -> int:
        indices = self._by_name.get(name)
        if indices is None:
            if name.isdecimal() and len(name) < 10:
                return self.resolve(int(name))
            raise unknown_name("class", name, self._by_name)
        if len(indices) > 1:
            indices = [index % self._count for index in indices]
            raise InputError(f"classes {indices} are all named {name!r}; pass one of the indices")
        return indices[0]


def one_each(targets: Any, count: int) -> list[Any] | None:
    """The targets as a list of `count`, or `None` where one target stands for all."""
    if hasattr(targets, "tolist"):
        targets = targets.tolist()
    if isinstance(targets, str | bytes) or not isinstance(targets, Iterable):
        return None
    # An iterator may have no end.
    listed = list(targets if isinstance(targets, Sized) else itertools.islice(targets, count + 1))
    if len(listed) != count:
        got = len(listed) if isinstance(targets, Sized) or len(listed) < count else f"over {count}"
        raise InputError(f"got {got} targets for {count} inputs; pass one, or one each")
    return listed
