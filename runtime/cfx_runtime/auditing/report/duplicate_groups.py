"""The groups of duplicates, sorted by what is wrong with them."""

from typing import NamedTuple

from cfx_runtime.auditing.collecting.tally import short_name
from cfx_runtime.auditing.schema import Audit, DuplicateGroup

_MOST_OF_A_GROUP = 3


class Member(NamedTuple):
    file: str
    label: str | None
    is_training: bool

    @property
    def side(self) -> str:
        return "training" if self.is_training else "audited"

    @property
    def caption(self) -> str:
        return f"{self.side.capitalize()}: {self.label or 'no label'}"

    def name(self, audit: Audit) -> str:
        return self.file if self.is_training else short_name(self.file, audit["folder"])


class Kinds(NamedTuple):
    with_two_labels: list[DuplicateGroup]
    leaking: list[DuplicateGroup]
    within_one_set: list[DuplicateGroup]


def by_kind(audit: Audit) -> Kinds:
    kinds = Kinds([], [], [])
    for group in audit["duplicates"]:
        if group["conflict"]:
            kinds.with_two_labels.append(group)
        elif any(group["in_training"]) and not all(group["in_training"]):
            kinds.leaking.append(group)
        else:
            kinds.within_one_set.append(group)
    return kinds


def exact_copies(audit: Audit) -> list[str]:
    """The leaked files that only the bundle's digests tell, since their originals are not here."""
    shown = {file for x in audit["duplicates"] if any(x["in_training"]) for file in x["files"]}
    return [file for file in audit["leaked"] or () if file not in shown]


def members(group: DuplicateGroup) -> list[Member]:
    return [*map(Member, group["files"], group["labels"], group["in_training"])]


def shown_members(group: DuplicateGroup) -> list[Member]:
    """Each label and each set gets its picture before any gets a second."""
    every = members(group)
    firsts = {(x.label, x.is_training): x for x in reversed(every)}.values()
    return sorted(every, key=lambda member: member not in firsts)[:_MOST_OF_A_GROUP]
