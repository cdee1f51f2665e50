"""The result of a model whose module returned an object with fields."""

from typing import Any


class Record(dict[str, Any]):
    """What a model returns in place of an object with fields, such as a Hugging Face output or a dataclass.

    A field is `record.logits`, `record["logits"]` or `record[0]`.
    """

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"there is no field {name!r}, only {', '.join(self)}")

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        """The fields in order."""
        return tuple(self.values())
