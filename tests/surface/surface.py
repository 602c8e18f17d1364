"""The public surface, one promise a line. After adding to it, record the addition:

python -m tests.surface.surface
"""

import dataclasses
import inspect
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import typer

import warpwright
from warpwright.api.app import create_app
from warpwright.api.mcp.server import Tools
from warpwright.cli.main import build_app
from warpwright.contract.settings import Settings
from warpwright.service.fleet.queue import JobQueue
from warpwright.service.front import Front
from warpwright.service.limits import ServiceSettings
from warpwright.service.submission import Options
from warpwright.store.store import Store

PROMISES = Path(__file__).with_name("promises.txt")


def promises(store):
    with closing(JobQueue(store.database)) as queue:
        api = create_app(Front(store, queue, ServiceSettings())).openapi()
    command = typer.main.get_command(build_app())
    return {*command_line(command, "warpwright"), *routes(api), *python_api(), *settings()}


def broken(recorded, present):
    """Gone or changed. A new thing that callers must give breaks them as well."""
    known = {line.partition(": ")[0] for line in recorded}
    demands = (line for line in present - recorded if ": requires " in line)
    return sorted(recorded - present) + [d for d in demands if d.partition(": ")[0] in known]


def command_line(command, name):
    yield f"{name}: exists"
    hints = get_type_hints(command.callback) if command.callback else {}
    for position, each in enumerate(command.params):
        for flag in each.opts if each.param_type_name == "option" else [f"argument {position}"]:
            yield from (f"{name}: {flag} takes {kind}" for kind in kinds(hints[each.name]))
            yield f"{name}: " + (f"requires {flag}" if each.required else f"{flag}={each.default}")
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_line(inner, f"{name} {word}")


def kinds(annotation):
    if get_origin(annotation) in (Union, UnionType, Literal):
        return [kind for each in get_args(annotation) for kind in kinds(each)]
    return [] if annotation is NoneType else [getattr(annotation, "__name__", annotation)]


def routes(api):
    schemas = api["components"]["schemas"]
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            for parameter in route.get("parameters", ()):
                yield f"{name}: {parameter['in']} {parameter['name']}"
                yield from [f"{name}: requires {parameter['name']}"] * parameter["required"]
            for body in route.get("requestBody", {}).get("content", {}).values():
                yield from (f"{name}: takes {field}" for field in fields(body["schema"], schemas))
                required = resolved(body["schema"], schemas).get("required", ())
                yield from (f"{name}: requires {field}" for field in required)
            for status, answer in route["responses"].items():
                for media, body in answer.get("content", {}).items() if status < "300" else ():
                    yield f"{name}: answers {status} {media}"
                    found = fields(body.get("schema", {}), schemas)
                    yield from (f"{name}: gives {field}" for field in found)


def resolved(schema, schemas):
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def fields(schema, schemas):
    """Those at the top of a body, each with every type or word that it may be."""
    for name, field in resolved(schema, schemas).get("properties", {}).items():
        for form in (resolved(each, schemas) for each in field.get("anyOf", [field])):
            yield from (f"{name} as {kind}" for kind in form.get("enum", [form.get("type")]))


def python_api():
    for name in warpwright.__all__:
        public = getattr(warpwright, name)
        yield f"warpwright.{name}: exists"
        if dataclasses.is_dataclass(public):
            yield from (f"warpwright.{name}: has {f.name}" for f in dataclasses.fields(public))
        elif inspect.isfunction(public):
            yield from parameters(f"warpwright.{name}", public)
            yield from (f"warpwright.{name}: option {option}" for option in Options.model_fields)
    for name, tool in vars(Tools).items():
        if not name.startswith("_"):
            yield from parameters(f"MCP {name}", tool, positions=False)


def parameters(name, function, positions=True):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name == "self" or each.kind == each.VAR_KEYWORD:
            continue
        if positions and each.kind != each.KEYWORD_ONLY:
            yield f"{name}: argument {position} is {each.name}"
        is_required = each.default is each.empty
        yield f"{name}: " + (
            f"requires {each.name}" if is_required else f"{each.name}={each.default!r}"
        )


def settings():
    return (f"WARPWRIGHT_{name.upper()}: exists" for name in ServiceSettings.model_fields)


def recorded():
    return set(PROMISES.read_text().splitlines())


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        present = promises(Store.open(Settings(home=Path(home), database_url=None)))
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(recorded() | present)))
