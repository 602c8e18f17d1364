"""The real SDK clients, behind the gateway, against a server on loopback."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from tests.agents.models.loopback import Fail, Hang, Loopback, Say
from warpwright.agents.models import gateway
from warpwright.agents.models.provider import Prompt
from warpwright.agents.models.roster import cast_roles
from warpwright.contract.errors import BudgetSpent, CancelledError, ModelError, UnusableReply
from warpwright.contract.record import Record
from warpwright.contract.request import Budget, RunRequest
from warpwright.contract.settings import Settings
from warpwright.store.store import Store

KEY = "test-key-0123456789"
PROMPT = Prompt("implementer", "the prefix", "the body")
every_api = pytest.mark.parametrize("api", ["messages", "responses", "completions"])


class Verdict(Record):
    fast: bool


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store.open(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(gateway, "FIRST_BACKOFF_SECONDS", 0.001)
    with Loopback() as server:
        for provider in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{provider}_API_KEY", KEY)
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
        yield server


class Run:
    def __init__(self, store, server, api, **budget):
        request = RunRequest(
            model="anthropic" if api == "messages" else "openai:gpt-6.2-sol",
            base_url=server.url if api == "completions" else None,
            budget=Budget(**budget),
        )
        self.store, self.id, self.cancel = store, store.runs.create(request).id, threading.Event()
        self.gateway = gateway.Gateway(store, self.id, cast_roles(request), self.cancel)

    def ask(self, key="first", prompt=PROMPT):
        return self.gateway.ask(key, prompt, trial=1)

    @property
    def spend(self):
        return self.store.calls.spend(self.id)


@every_api
def test_a_call_is_counted_priced_and_made_once(store, server, api):
    run = Run(store, server, api)
    assert run.ask() == "fine"
    assert run.ask(prompt=Prompt("implementer", "reworded", "since")) == "fine"
    (request,) = server.received
    assert request.path.endswith(api)
    assert not {"temperature", "stop", "stop_sequences", "tool_choice"} & request.body.keys()
    spend = run.spend
    assert (spend.input_tokens, spend.cached_tokens, spend.output_tokens) == (100, 70, 20)
    assert 0 < spend.usd < 0.01


@every_api
def test_the_prefix_is_set_apart_and_the_schema_is_sent(store, server, api):
    Run(store, server, api).ask(prompt=Prompt("diagnoser", "the prefix", "the body", Verdict))
    body = server.received[0].body
    if api == "messages":
        assert body["system"][0]["text"] == "the prefix"
        assert body["system"][0]["cache_control"] == {"type": "ephemeral"}
        schema = body["output_config"]["format"]["schema"]
    elif api == "responses":
        assert (body["instructions"], body["store"]) == ("the prefix", False)
        schema = body["text"]["format"]["schema"]
    else:
        assert body["messages"][0] == {"role": "system", "content": "the prefix"}
        schema = body["response_format"]["json_schema"]["schema"]
    assert (schema["required"], schema["additionalProperties"]) == (["fast"], False)


@every_api
def test_passing_faults_are_retried_when_the_server_says(store, server, api):
    server.script = [Fail(429, headers={"retry-after": "0.2"}), Fail(500), Say()]
    run = Run(store, server, api)
    assert run.ask() == "fine"
    assert server.received[1].at - server.received[0].at >= 0.2
    assert run.spend.tokens == 120


@every_api
def test_half_an_answer_is_paid_for_and_never_used(store, server, api):
    server.script = [Say("half", end) for end in ("cut", "short", "error")] + [Say("whole")]
    run = Run(store, server, api)
    assert run.ask() == "whole"
    calls = store.calls.all(run.id)
    assert [call.outcome for call in calls] == ["unavailable"] * 3 + ["ok"]
    assert all(call.spend.output_tokens for call in calls)


@every_api
@pytest.mark.parametrize(
    ("step", "error", "message", "requests"),
    [
        (Say("def ker", "truncated"), UnusableReply, "cut off after 20 tokens", 1),
        (Say(" \n"), UnusableReply, "was empty", 1),
        (Say("", "refused"), ModelError, r"declined to answer \(not this\)", 1),
        (Fail(401), ModelError, "did not accept the key", 1),
        (Fail(400, "prompt is too long: 9 tokens > 8"), ModelError, "too little context", 1),
        (Fail(400, "maximum context length is 8 tokens"), ModelError, "too little context", 1),
        (Fail(404, "no such model"), ModelError, "rejected the request.*no such model", 1),
        (Fail(429, "insufficient_quota"), ModelError, "rejected the request", 1),
        (Fail(500), ModelError, "could not be reached.*HTTP 500", gateway.ATTEMPTS),
    ],
)
def test_each_failure_has_its_own_message(store, server, api, step, error, message, requests):
    server.script = [step]
    with pytest.raises(error, match=message):
        Run(store, server, api).ask()
    assert len(server.received) == requests


def test_text_that_is_not_unicode_is_still_stored(store, server):
    server.script = [Say("a \ud83d b")]
    assert Run(store, server, "completions").ask() == "a ? b"


def test_a_wait_in_milliseconds_is_the_one_that_counts(store, server):
    server.script = [Fail(429, headers={"retry-after": "7200", "retry-after-ms": "50"}), Say()]
    assert Run(store, server, "responses").ask() == "fine"


def test_a_wait_of_hours_is_not_sat_out(store, server):
    server.script = [Fail(429, headers={"retry-after": formatdate(time.time() + 7200)})]
    with pytest.raises(ModelError, match="HTTP 429"):
        Run(store, server, "messages").ask()
    assert len(server.received) == 1


@every_api
def test_a_key_that_a_server_quotes_goes_nowhere(store, server, api, caplog):
    caplog.set_level(logging.INFO)
    server.script = [Fail(500, f"oops {KEY}"), Fail(401, f"Incorrect key {KEY}")]
    with pytest.raises(ModelError) as raised:
        Run(store, server, api).ask()
    assert KEY in str(server.received[0].headers)
    assert KEY not in str(raised.value) + caplog.text
    files = [path for path in store.database.home.rglob("*") if path.is_file()]
    assert files
    assert not any(KEY.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    "step", [Say("<think>hm</think>fine"), Say("hm</think>fine"), Say(streamed=False)]
)
def test_local_servers_habits(store, server, step):
    server.script = [step]
    run = Run(store, server, "completions")
    assert run.ask() == "fine"
    assert run.spend.tokens > 0


def test_a_local_server_without_schemas_is_asked_in_words(store, server):
    server.script = [Fail(400, "response_format is not supported"), Say("{}")]
    assert Run(store, server, "completions").ask(prompt=Prompt("intake", "a", "b", Verdict)) == "{}"
    assert ["response_format" in request.body for request in server.received] == [True, False]


@pytest.mark.parametrize("budget", [{"max_tokens": 700}, {"max_cost": 0.007}])
def test_calls_stop_inside_the_budget_even_side_by_side(store, server, budget):
    run = Run(store, server, "messages", **budget)

    def refused(number):
        try:
            run.ask(f"call-{number}")
        except BudgetSpent:
            return True

    with ThreadPoolExecutor(4) as pool:
        refusals = sum(filter(None, pool.map(refused, range(8))))
    assert 0 < refusals < 8
    assert len(server.received) == 8 - refusals
    assert all(request.body["max_tokens"] < 700 for request in server.received)
    assert run.spend.tokens <= budget.get("max_tokens", 1e9)
    assert run.spend.usd <= budget.get("max_cost", 1e9)


def test_a_silent_server_holds_up_neither_the_clock_nor_a_cancel(store, server):
    server.script = [Hang()]
    with pytest.raises(BudgetSpent, match="time budget"):
        Run(store, server, "responses", max_seconds=0.1).ask()
    run = Run(store, server, "responses")
    threading.Timer(0.1, run.cancel.set).start()
    with pytest.raises(CancelledError):
        run.ask()
