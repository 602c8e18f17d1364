"""The little of the REST API that `warpwright batch --server` needs."""

import base64
import secrets
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx
from pydantic import ValidationError

from warpwright.contract.errors import InputError, UnavailableError
from warpwright.contract.record import digest
from warpwright.delivery.files import write_results
from warpwright.service.batch_files.reader import read_batch
from warpwright.service.batches.order import Order
from warpwright.service.batches.summary import BatchSummary
from warpwright.service.limits import ServiceSettings

FILES = (("kernel.py", "kernel"), ("report.html", "report"), ("result.json", "result"))
POLL_SECONDS = 1
OUTAGE_SECONDS = 120
"""How long a service that has answered before may be away, as it is while it restarts."""


def run_on_server(order: Order, url: str) -> Generator[BatchSummary, None, None]:
    """Yields the summary until no row can go on. Closing it early leaves the batch running."""
    with closing(Client(url)) as client:
        summary = client.submit(order)
        while True:
            order.folder.save(summary, client.download)
            yield summary
            if summary.status not in ("queued", "running"):
                return
            time.sleep(POLL_SECONDS)
            summary = client.summary(summary.id)


class Client:
    def __init__(self, url: str) -> None:
        token = ServiceSettings.read().token
        headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        try:
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}", headers=headers, timeout=120
            )
        except (httpx.InvalidURL, ValueError) as error:
            raise InputError("--server is not a URL.", "Write http://HOST:PORT.") from error
        self._patience = 0

    def close(self) -> None:
        self._http.close()

    def submit(self, order: Order) -> BatchSummary:
        """The same order into the same folder finds the batch that it started before."""
        files = order.files
        read_batch(files, order.shared)  # this gathers the files that rows name
        encoded = {name: base64.b64encode(data).decode() for name, data in files.fetched.items()}
        body: dict[str, Any] = {"name": order.name, "files": encoded}
        for options in (order.shared, order.totals):
            body |= options.model_dump(mode="json", exclude_defaults=True)
        mark = order.folder.batch_id() or order.folder.claim(secrets.token_hex(6))
        headers = {"Idempotency-Key": digest(f"{mark}{body}")}
        return self._summary(self._call("POST", "v1/batches", json=body, headers=headers))

    def summary(self, batch_id: str) -> BatchSummary:
        return self._summary(self._call("GET", f"v1/batches/{batch_id}"))

    def download(self, run_id: str, folder: Path) -> None:
        texts = {name: self._call("GET", f"v1/runs/{run_id}/{route}").text for name, route in FILES}
        write_results(folder, texts)

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                response = self._http.request(method, path, **options)
                if response.is_server_error:
                    response.raise_for_status()
            except httpx.HTTPError as error:
                if time.monotonic() >= deadline:
                    raise UnavailableError(
                        f"The service at {self._http.base_url.netloc.decode()} does not answer.",
                        "Check --server, then give the same command again.",
                    ) from error
                time.sleep(1)
                continue
            if not response.is_success:
                raise self._refusal(response)
            self._patience = OUTAGE_SECONDS
            return response

    def _refusal(self, response: httpx.Response) -> Exception:
        if response.status_code == 401:
            return InputError("The service wants its token.", "Set WARPWRIGHT_TOKEN to it.")
        if response.headers.get("content-type") != "application/problem+json":
            return _not_ours()
        kind = UnavailableError if response.status_code == 429 else InputError
        return kind(response.json()["detail"])

    def _summary(self, response: httpx.Response) -> BatchSummary:
        try:
            return BatchSummary.model_validate_json(response.content, extra="ignore")
        except ValidationError as error:
            raise _not_ours() from error


def _not_ours() -> InputError:
    return InputError("What answers at --server is not Warpwright.", "Check the URL.")
