"""Requests made up from the OpenAPI document: none gets a 500 or an undocumented answer."""

import json
from functools import cache

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.graph.scripted import TASK
from tests.service.harness import Service

CHECKS = (
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
)


@pytest.mark.parametrize(
    "examples", [6, pytest.param(300, marks=[pytest.mark.slow, pytest.mark.timeout(1500)])]
)
def test_no_request_meets_a_server_error(tmp_path, database_url, examples):
    with Service(tmp_path, database_url) as service:
        service.start_server()
        service.start_worker()
        service.wait_for_workers(1)
        batch = service.http.post("/v1/batches", json={"runs": [{"task": TASK}]}).json()
        known = {"runs": service.reached(batch["rows"][0]["run"])["id"], "batches": batch["id"]}
        for case, names_something in made_up(service.http.get("/openapi.json").text, examples):
            if names_something and "{id}" in case.path:
                case.path_parameters["id"] = known[case.path.split("/")[2]]
            case.call_and_validate(service.url, checks=CHECKS)


@cache
def made_up(document, examples):
    """Making requests up takes far longer than sending them, so both databases get the same."""
    operations = schemathesis.openapi.from_dict(json.loads(document)).get_all_operations()
    return [pair for operation in operations for pair in cases_of(operation.ok(), examples)]


def cases_of(operation, examples):
    cases, drawn = st.one_of(operation.as_strategy(generation_mode=m) for m in GenerationMode), []

    @settings(
        max_examples=examples,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.booleans())
    def draw(case, names_something):
        drawn.append((case, names_something))

    draw()
    return drawn
