"""Progress bars, for a caller who has asked to hear about progress."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

Item = TypeVar("Item")


def progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    """Show a bar on a terminal if INFO logging is on, as it is while a command runs."""
    return (
        tqdm(items, title, leave=False, disable=None) if log.isEnabledFor(logging.INFO) else items
    )
