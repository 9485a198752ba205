"""Turns what was typed into values without Pydantic, which Typer would load for every command.

Loading it triples the time until a command starts. Only values that are plainly right are converted
here. Any other goes to Typer, which words the error.
"""

import contextlib
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer


def convert_quickly(parameter: Any) -> None:
    if not hasattr(parameter, "type_descriptor"):  # Another version of Typer: right, if slower.
        return
    thorough = parameter.process_value

    def process_value(ctx: Any, value: Any) -> Any:
        if value is None and not parameter.required:
            return None
        if parameter.callback is None and (value or not parameter.required):
            with contextlib.suppress(ValueError):
                described = parameter.type_descriptor
                return _converted(value, described.annotation, described.parameter_info)
        try:
            return thorough(ctx, value)
        except typer.BadParameter as error:
            if isinstance(value, str) and value not in error.message:
                error.message = f"{error.message.rstrip('.')}, not {value!r}."
            raise

    parameter.process_value = process_value


def _converted(value: Any, kind: Any, info: Any) -> Any:
    if kind is bool and isinstance(value, bool):
        return value
    if get_origin(kind) is list:
        return [_converted(item, get_args(kind)[0], info) for item in value]
    if info.parser:
        return info.parser(value)
    if kind in (str, Path):
        return kind(value)
    if kind in (int, float) and info.max is None and (info.min is None or kind(value) >= info.min):
        return kind(value)
    if get_origin(kind) is Literal and value in get_args(kind):
        return value
    raise ValueError(value)
