"""The events of the supervisor's record that tell of holds: the times for which it kept a thread stopped."""

from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Hold:
    """A hold has ended."""

    event: Literal["hold"]
