"""What a model keeps of one sequence between calls."""

from typing import Any, NoReturn

from . import _native


class State:
    """A cache or a recurrent state, from `Model.new_state`. It works only with that model, in one call at a time."""

    def __init__(self, native: _native.State, session: _native.Session) -> None:
        self._native, self._session = native, session

    @property
    def position(self) -> int:
        """The positions so far, such as tokens. For a model without a context, it counts the calls."""
        return self._native.position()

    def reset(self) -> None:
        """Goes back to the start of a sequence that has the same fixed inputs."""
        self._native.reset()

    def clone(self) -> "State":
        """A state that goes on by itself from here. What came of the fixed inputs is shared."""
        return State(self._native.copy(), self._session)

    copy = __copy__ = clone

    def __deepcopy__(self, memo: dict[int, Any]) -> "State":
        return self.clone()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a state is packed for this process, and cannot be pickled; keep its inputs, and run them again"
        )

    def __repr__(self) -> str:
        return f"<qlower.State at position {self.position}>"
