"""The reference of models.yaml, in Markdown, from the classes that validate it."""

import json
from collections.abc import Iterator
from typing import Any

from modelfleet.inventory import descriptions, schema
from modelfleet.inventory.section import Section

_HEADING = """\
# Inventory reference

Every key of `models.yaml`. [The inventory](inventory.md) explains how they combine. `make schema`
writes this page from the code that validates the file.
"""
# Each section, with the one whose keys it has as well.
_SECTIONS: dict[str, tuple[type[Section], type[Section]]] = {
    "The top level": (schema.Inventory, Section),
    "A model or a slot": (schema.Deployable, Section),
    "A model only": (schema.Model, schema.Deployable),
    "A slot only": (schema.Slot, schema.Deployable),
    "`instance`": (schema.Instance, Section),
    "`scale`": (schema.Scale, Section),
    "An entry of `schedules`": (schema.Schedule, Section),
    "`smoke`": (schema.Smoke, Section),
    "`rollout`": (schema.Rollout, Section),
    "`routes`": (schema.Routes, Section),
}


def render() -> str:
    descriptions.attach()
    parts = [_HEADING]
    for title, (section, inherited) in _SECTIONS.items():
        rows = "".join(_rows(section, inherited))
        parts.append(f"## {title}\n\n| Key | Meaning | Default |\n|---|---|---|\n{rows}")
    return "\n".join(parts)


def _rows(section: type[Section], inherited: type[Section]) -> Iterator[str]:
    described = section.model_json_schema(by_alias=True)
    for name, field in section.model_fields.items():
        if name in inherited.model_fields:
            continue
        key = field.alias or name
        meaning, _, default = (field.description or "").partition(" Default: ")
        if choices := list(_choices(described["properties"][key])):
            meaning += f" From: {', '.join(f'`{choice}`' for choice in choices)}."
        if isinstance(field.default, str | int | float):
            default = "`" + json.dumps(field.default).strip('"') + "`"
        default = "required" if field.is_required() else default.rstrip(".")
        yield f"| `{key}` | {meaning} | {default} |\n"


def _choices(described: dict[str, Any]) -> Iterator[str]:
    yield from described.get("enum", ())
    for inner in (*described.get("anyOf", ()), *filter(None, [described.get("items")])):
        yield from _choices(inner)


if __name__ == "__main__":
    print(render(), end="")
