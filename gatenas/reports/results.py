"""What a command returns: its JSON object, which also shows itself as tables."""

import html
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar, cast

from gatenas.reports.tables import Table
from gatenas.text import printable

Record = TypeVar("Record", bound=Mapping[str, Any])
Layout = Callable[[Record], Iterator[Table | str]]
"""Turns a result into tables and sentences."""


class Result(dict[str, Any], Generic[Record]):
    """A dict whose keys are also attributes. One that has a `path` can be passed wherever a path can."""

    def __init__(self, values: Record, layout: Layout[Record]) -> None:
        super().__init__(values)
        self._layout = layout

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]

    def to_dict(self) -> Record:
        """Return the result as a plain dict, whose keys a type checker knows."""
        return cast(Record, dict(self))

    def __fspath__(self) -> str:
        return self["path"]

    def print(self) -> None:
        """Print the result as the command line does."""
        from rich.console import Console

        console = Console(markup=False, highlight=False, emoji=False)
        if not console.is_terminal:
            console.width = 200
        with console.capture() as drawn:
            for part in self._layout(self.to_dict()):
                console.print(part if isinstance(part, Table) else printable(part), soft_wrap=isinstance(part, str))
                console.line()
        print("\n".join(line.rstrip() for line in drawn.get().rstrip().split("\n")))

    def _repr_html_(self) -> str:
        return "".join(
            part.html() if isinstance(part, Table) else f'<p style="white-space: pre-wrap">{html.escape(part)}</p>'
            for part in self._layout(self.to_dict())
        )
