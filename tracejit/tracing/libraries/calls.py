"""What a proxy or a rule may ask of `routing/`, which decides what becomes of a library call."""

from typing import Any

from tracejit.tracing.core.state import TracePart


class LibraryCalls(TracePart):
    """`owner` is the proxy of the object whose method is called."""

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call_method(self, owner: Any, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def really_call(self, function: Any, owner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run the function itself, now, whether or not it has a rule."""
        raise NotImplementedError

    def read_again(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The mirror of what a call gives, which the script makes again in the function's place."""
        raise NotImplementedError

    def adopt(self, item: Any) -> Any:
        """What a library returned, as traced code may hold it."""
        raise NotImplementedError

    def attribute(self, owner: Any, name: str) -> Any:
        """The mirror of an attribute of what the proxy `owner` stands for."""
        raise NotImplementedError

    def ask(self, question: Any, args: Any) -> Any:
        """What a built-in such as `repr` or `copy.copy` gives for objects that are not captured."""
        raise NotImplementedError

    def release(self, owner: Any) -> list[tuple[Any, Any]]:
        """Make an object of this trace fit to leave it. Gives its arrays that have tracers."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the guards, and refuse what could not be judged before the end of the trace."""
        raise NotImplementedError

    def varies(self, item: Any) -> bool:
        """Whether `item`, or anything in it, depends on the arguments."""
        raise NotImplementedError
