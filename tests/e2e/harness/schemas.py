"""Random JSON schemas, of the kinds that applications send and that a grammar can enforce."""

import random
from typing import Any

type Schema = dict[str, Any]

# It does not compile within the server's limits.
SLOW_REGEX = "".join(f"(a|.b){{0,99}}{index}" for index in range(3000))

_NAMES = ["id", "name", "type", "not", "items", "größe", "名前", 'a"b', "a/b", "x y", "$ref", ""]
_PATTERNS = [
    r"^[A-Z]{2}-\d{3}$",
    r"^(red|green)(,(red|green))?$",
    r"^é.{1,3}$",
    r'^["\\][^a-y]$',
    r"^#[0-9a-f]{6}$",
    r"^\w+\.(txt|md)$",
    r"^v\d",
]
_FORMATS = ["date", "date-time", "time", "uuid", "ipv4", "ipv6", "email", "hostname", "other"]
_VALUES = [None, True, 0, -7, 0.1, 2.5e-8, "", "a", "a\nb", 'q"', "ü/\\", [1, "x"], {"k": [None]}]


class _Generator:
    def __init__(self, seed: int) -> None:
        self._choose = random.Random(seed)
        self.definitions: dict[str, Schema] = {}

    def any(self, depth: int) -> Schema:
        simple = [self._string, self._string, self._integer, self._number, self._constant]
        nested = [self.object, self._array, self._tuple, self._map, self._any_of]
        nested += [self._one_of, self._all_of, self._reference, self._tree]
        if depth == 0 or self._choose.random() < 0.4:
            return self._choose.choice(simple)()
        return self._choose.choice(nested)(depth - 1)

    def _pick(self, *choices: Schema) -> Schema:
        return self._choose.choice(choices)

    def _string(self) -> Schema:
        least = self._choose.randint(0, 4)
        return {"type": self._choose.choice(["string", "string", ["string", "null"]])} | self._pick(
            {},
            {"minLength": least},
            {"minLength": least, "maxLength": least + self._choose.randint(0, 6)},
            {"pattern": self._choose.choice(_PATTERNS)},
            {"pattern": "^[a-z][a-z0-9_]*$", "minLength": 3, "maxLength": 5},
            {"format": self._choose.choice(_FORMATS)},
        )

    def _integer(self) -> Schema:
        least = self._choose.randint(-1000, 1000)
        return {"type": "integer"} | self._pick(
            {},
            {"minimum": least},
            {"exclusiveMaximum": least},
            {"exclusiveMinimum": least + 0.5, "maximum": least + self._choose.randint(1, 300)},
            {"multipleOf": self._choose.randint(2, 12)},
            {"multipleOf": 7, "minimum": least, "maximum": least + 100},
        )

    def _number(self) -> Schema:
        least = round(self._choose.uniform(-50, 50), self._choose.randint(0, 9))
        width = 10.0 ** self._choose.randint(-5, 3)
        return {"type": "number"} | self._pick(
            {},
            {"minimum": least},
            {"minimum": least, "maximum": least + width},
            {"exclusiveMinimum": least, "exclusiveMaximum": least + width},
            {"exclusiveMinimum": 0, "maximum": 1},
        )

    def _constant(self) -> Schema:
        return self._pick(
            {"type": ["boolean", "null"]},
            {"const": self._choose.choice(_VALUES)},
            {"enum": self._choose.sample(_VALUES, 4)},
            {"enum": _VALUES, "type": "string", "minLength": 1},
        )

    def object(self, depth: int) -> Schema:
        names = self._choose.sample(_NAMES, self._choose.randint(1, 4))
        return {
            "type": "object",
            "properties": {name: self.any(depth) for name in names},
            "required": [name for name in names if self._choose.random() < 0.7],
        } | self._pick(
            {},
            {"additionalProperties": False},
            {"additionalProperties": self._integer(), "maxProperties": len(names) + 1},
            {"minProperties": max(len(names) - 1, 1)},
        )

    def _array(self, depth: int) -> Schema:
        least = self._choose.randint(0, 2)
        bounds = self._pick({}, {"minItems": least}, {"minItems": least, "maxItems": least + 1})
        return {"type": "array", "items": self.any(depth)} | bounds

    def _tuple(self, depth: int) -> Schema:
        rest = self._pick({}, {"items": False}, {"items": self._constant(), "maxItems": 4})
        prefix = [self.any(depth), self.any(0)]
        return {"type": "array", "prefixItems": prefix, "minItems": 2} | rest

    def _map(self, depth: int) -> Schema:
        return {"type": "object", "maxProperties": 2} | self._pick(
            {"additionalProperties": self.any(depth), "minProperties": 1},
            {"patternProperties": {r"^k\d$": self.any(depth)}, "additionalProperties": False},
            {"propertyNames": {"maxLength": 2}, "additionalProperties": self.any(0)},
            {"required": ["undeclared"], "additionalProperties": self.any(0)},
        )

    def _any_of(self, depth: int) -> Schema:
        return {"anyOf": [self.any(depth), self.any(depth), {"type": "null"}]}

    def _one_of(self, depth: int) -> Schema:
        return {
            "oneOf": [
                {"type": "object", "properties": {"kind": {"const": kind}, "v": self.any(depth)}}
                for kind in ("cat", "dog")
            ]
        }

    def _all_of(self, depth: int) -> Schema:
        base = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}
        more = {"properties": {"n": {"maximum": 9}, "more": self.any(depth)}, "required": ["more"]}
        return {"allOf": [self._define(base), more], "required": ["n"]}

    def _reference(self, depth: int) -> Schema:
        return self._pick(
            self._define(self.any(depth)) | {"description": "A part"},
            self._define({"type": "string"}) | {"maxLength": 3},
        )

    def _tree(self, depth: int) -> Schema:
        node: Schema = {"type": "object", "required": ["value", "next"]}
        reference = self._define(node)
        following = {"anyOf": [reference, {"type": "null"}, {"type": "boolean"}]}
        node["properties"] = {"value": self.any(depth), "next": following}
        return reference

    def _define(self, schema: Schema) -> Schema:
        name = f"Part{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}


def random_schema(seed: int) -> Schema:
    """Most describe an object, as most of applications' do."""
    generator = _Generator(seed)
    root = generator.object(2) if seed % 4 else generator.any(2)
    return root | {"$defs": generator.definitions}
