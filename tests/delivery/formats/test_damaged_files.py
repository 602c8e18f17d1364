"""A benchmark's files with any one value replaced give a task that parses, or a named error."""

import ast
import json
from contextlib import suppress
from pathlib import PurePath

from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.contract.errors import InputError
from warpwright.contract.record import digest
from warpwright.delivery.formats import read_from

DEFINITION = {
    "definition.json": {
        "name": "scale",
        "axes": {
            "n": {"type": "var"},
            "k": {"type": "const", "value": 4},
            "m": {"type": "expr", "expression": "2 * k"},
        },
        "inputs": {
            "x": {"shape": ["n", "m"], "dtype": "float32"},
            "by": {"shape": None, "dtype": "float32"},
        },
        "reference": "def run(x, by):\n    return by * x\n",
    },
    "workload.jsonl": {"axes": {"n": 8}, "inputs": {"by": {"type": "scalar", "value": 2}}},
}
PROBLEM = {
    "task.yml": {
        "files": [{"name": "reference.py", "source": "reference.py"}],
        "benchmarks": [{"n": 8, "seed": 1}, {"n": 64, "seed": 2}],
    }
}
REFERENCE = b"def ref_kernel(data):\n    return data\ndef generate_input(n, seed):\n    return n\n"
ODD = st.sampled_from(
    [
        *(None, True, 0, -1, 1.5, 10**30, float("inf"), [], {}, [{}], [1, 2], ["n"], {"n": "n"}),
        *(
            "",
            "n",
            "class",
            "a b",
            "\0",
            "\n",
            "é",
            "'",
            "../x.py",
            "import os",
            "yield",
            "(n := 1)",
        ),
        *("const", "expr", "custom", "safetensors", "int4"),
    ]
)


class Sent(dict):
    def holds(self, path):
        return path.name in self and path.parent == PurePath("/")

    def fetch(self, path):
        if not self.holds(path):
            raise InputError(f"{path} is missing.")
        return self[path.name]


@st.composite
def damaged(draw, value, depth=0):
    if not isinstance(value, dict | list) or not value or (depth and not draw(st.integers(0, 5))):
        return draw(ODD)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    if depth and isinstance(value, dict) and not draw(st.integers(0, 3)):
        copy[str(draw(ODD))] = copy.pop(key)
    else:
        copy[key] = draw(damaged(value[key], depth + 1))
    return copy


@settings(max_examples=250)
@given(damaged(DEFINITION) | damaged(PROBLEM))
def test_any_damage(files):
    sent = Sent({name: json.dumps(value).encode() for name, value in files.items()})
    with suppress(InputError):
        request = read_from(Sent(sent | {"reference.py": REFERENCE}), PurePath("/"), digest)
        assert request.cells and ast.parse(request.reference.source).body
