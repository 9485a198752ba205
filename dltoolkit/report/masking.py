"""Mask the credentials in whatever holds text. All that is shown passes through this."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dltoolkit.common import secrets

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")


class Masker:
    """New recordings and stores are masked when they are written; older ones are not."""

    def __init__(self) -> None:
        self.text = functools.lru_cache(1 << 16)(self._text)

    def __call__(self, value: T) -> T:
        """A copy of a string, list, dictionary or dataclass, at any depth."""
        return cast(T, self._value(value))

    def arguments(self, args: dict[str, Any], suspect: bool) -> dict[str, Any]:
        """An event's. `suspect` says whether their JSON matches `secrets.SUSPECT_JSON`."""
        return secrets.mask_value(args) if suspect else args

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int | float):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(self._value, value))
        if isinstance(value, dict):
            return {self._key(key): self._field(str(key), item) for key, item in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field.name for field in dataclasses.fields(value))
            return dataclasses.replace(
                value, **{name: self._field(name, getattr(value, name)) for name in fields}
            )
        return value

    def _key(self, key: Any) -> Any:
        """A column's name is ours."""
        return key if isinstance(key, str) and key.isidentifier() else self._value(key)

    def _field(self, key: str, value: Any) -> Any:
        return self._value(value)

    def _text(self, text: str) -> str:
        """A name that is not UTF-8 could be neither printed nor put into JSON."""
        return secrets.mask(text).encode(errors="replace").decode()


masked = Masker()
_masked_text = functools.lru_cache(1 << 12)(secrets.mask_json)


def masked_cell(value: Any) -> Any:
    """A value of an SQL result, whose text may be JSON."""
    if isinstance(value, str):
        return _masked_text(value)
    return secrets.mask_value(value) if isinstance(value, list | dict) else value


def masked_frame(frame: "pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    for column in frame.select(pl.col(pl.String)):
        suspects = column.filter(column.str.contains(secrets.SUSPECT_TEXT)).unique()
        if changed := {old: new for old in suspects if (new := _masked_text(old)) != old}:
            frame = frame.with_columns(column.replace(changed))
    return frame
