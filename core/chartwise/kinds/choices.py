"""What a spec would have accepted at the place where it was refused."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import ValidationError, inspect

from chartwise.errors import failed_at, quoted


def choices_at(annotation: Any, given: Any, error: ValidationError) -> str:
    """A sentence for the end of msgspec's complaint about `given`, or else nothing."""
    shapes = list(_alternatives(inspect.type_info(annotation)))
    complaint, path = failed_at(error)
    for step in re.findall(r"\w+", path):
        if step.isdigit() and isinstance(given, list | tuple) and int(step) < len(given):
            inner = [s.item_type for s in shapes if isinstance(s, inspect.CollectionType)]
            given = given[int(step)]
        elif struct := _tagged(shapes, given):
            inner = [field.type for field in struct.fields if field.name == step]
            given = given.get(step)
        else:
            break
        shapes = [shape for each in inner for shape in _alternatives(each)]
    if struct := _tagged(shapes, given):
        names = [field.name for field in struct.fields]
        is_unknown = "unknown field" in complaint
        return f" The options are {quoted(names, len(names))}." if is_unknown else ""
    if structs := [shape for shape in shapes if isinstance(shape, inspect.StructType)]:
        tags = quoted((struct.tag for struct in structs), len(structs))
        return f" It takes an object whose {structs[0].tag_field} is one of {tags}."
    values = [value for s in shapes if isinstance(s, inspect.LiteralType) for value in s.values]
    return f" It takes {quoted(values, len(values))}." if values else ""


def _alternatives(shape: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(shape, inspect.Metadata):
        yield from _alternatives(shape.type)
    elif isinstance(shape, inspect.UnionType):
        for member in shape.types:
            yield from _alternatives(member)
    else:
        yield shape


def _tagged(shapes: list[inspect.Type], given: Any) -> inspect.StructType | None:
    """The struct that `given` claims to be."""
    structs = (shape for shape in shapes if isinstance(shape, inspect.StructType))
    tagged = (s for s in structs if isinstance(given, dict) and given.get(s.tag_field) == s.tag)
    return next(tagged, None)
