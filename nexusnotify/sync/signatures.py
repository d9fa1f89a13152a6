"""A blocking method takes the arguments of its async twin, which are written only there."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def arguments_of(
    twin: Callable[Concatenate[Any, P], object],
) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    """Type checkers, `help` and `inspect` see the twin's arguments, and the method's own result."""

    def describe(method: Callable[..., R]) -> Callable[..., R]:
        result = inspect.signature(method).return_annotation
        vars(method)["__signature__"] = inspect.signature(twin).replace(return_annotation=result)
        method.__doc__ = twin.__doc__
        return method

    return describe
