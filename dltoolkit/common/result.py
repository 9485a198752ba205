"""What the results of the commands have in common."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any

from dltoolkit.common.terminal import MAX_WIDTH


@dataclass(frozen=True)
class Result(ABC):
    """A dataclass whose fields are the keys of its JSON form, and which prints as its command."""

    def to_dict(self) -> dict[str, Any]:
        """The keys and values of the JSON form."""
        return asdict(self)

    def to_json(self) -> str:
        """As `--format json` prints it."""
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        return self.to_text()

    @abstractmethod
    def to_text(self, *, width: int = MAX_WIDTH) -> str:
        """As the command prints it in a terminal this wide, without the warnings."""
