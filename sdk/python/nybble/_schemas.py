"""JSON schemas and the values that they describe. pydantic is known only by its methods' names."""

import json
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

from nybble._errors import InvalidRequestError

T_co = TypeVar("T_co", covariant=True)


@runtime_checkable
class Model(Protocol):
    """An instance of a pydantic class."""

    def model_dump_json(self) -> str: ...

    @classmethod
    def model_json_schema(cls) -> dict[str, Any]: ...

    @classmethod
    def model_validate_json(cls, text: str, /) -> Any: ...


class Adapter(Protocol[T_co]):
    """A pydantic.TypeAdapter, which describes lists, dataclasses and other types."""

    def json_schema(self) -> dict[str, Any]: ...

    def validate_json(self, text: str, /) -> T_co: ...


Schema: TypeAlias = Mapping[str, object] | str | type[Model] | Adapter[Any]
"""A JSON schema, its text, a pydantic class or a pydantic.TypeAdapter."""


def json_text(field: str, value: object) -> str:
    """A str is taken to be JSON already."""
    if isinstance(value, str):
        return value
    if isinstance(value, Model) and not isinstance(value, type):
        return value.model_dump_json()
    try:
        plain = dict(value) if isinstance(value, Mapping) else value
        return json.dumps(plain, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"`{field}` is not JSON: {str(error)[:200]}") from None


def schema_text(field: str, schema: Any) -> str:
    if isinstance(schema, Mapping | str):
        return json_text(field, schema)
    for method in ("model_json_schema", "json_schema"):
        if hasattr(schema, method):
            return json_text(field, getattr(schema, method)())
    raise InvalidRequestError(
        f"`{field}` must be a JSON schema, a pydantic class or a pydantic.TypeAdapter"
    )


def parse(text: str, kind: Any) -> Any:
    """As an instance of a pydantic class or adapter, or else as plain values."""
    if kind is None or isinstance(kind, Mapping | str):
        return json.loads(text)
    return (getattr(kind, "model_validate_json", None) or kind.validate_json)(text)
