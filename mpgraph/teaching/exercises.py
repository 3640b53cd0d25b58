"""Checks for the course's exercises."""

from collections.abc import Callable


def check(test: Callable[[], None]) -> None:
    """A decorator that runs `test` at once, and prints whether its assertions hold.

    A wrong answer raises nothing, so a notebook runs to its end before any exercise is done. Any
    other exception is raised, because its traceback shows the student where to look.
    """
    name = test.__name__.replace("_", " ").capitalize()
    try:
        test()
    except AssertionError as error:
        print(f"{name}: not yet. {error}".rstrip())
    else:
        print(f"{name}: correct.")
