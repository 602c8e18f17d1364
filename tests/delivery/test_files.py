import json
import re
from html.parser import HTMLParser

import pytest

from tests.delivery.ledgers import CELLS, TASK, finished, searched
from warpwright.contract.errors import InputError
from warpwright.contract.ledger import Failure
from warpwright.contract.readings import Verdict
from warpwright.delivery.files import write_files
from warpwright.delivery.report import render_report
from warpwright.delivery.result import RunResult, summarise
from warpwright.delivery.wording import title


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(re.sub(r"<style>.*?</style>", "", html, flags=re.S))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_three_files_are_written_and_the_result_reads_back(tmp_path):
    ledger = finished()
    write_files(ledger, tmp_path / "new" / "out")
    files = {path.name: path.read_text() for path in (tmp_path / "new" / "out").iterdir()}
    assert set(files) == {"kernel.py", "result.json", "report.html"}
    assert files["kernel.py"] == ledger.outcome.source
    assert RunResult.model_validate(json.loads(files["result.json"])) == summarise(ledger)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match=r"taken.*--out"):
        write_files(finished(timed=False), tmp_path / "taken")


def test_figures_come_from_the_final_interleaved_timing():
    large, _, small = summarise(finished()).shapes
    assert (large.candidate, large.best_incumbent) == (3, "compile")
    assert large.incumbents["compile"].cost.value == 303
    assert large.speedups["compile"].value == 1.5
    eager = large.speedups["eager"]
    assert eager.low < eager.value == pytest.approx(1200 / 202) and eager.high > eager.value
    assert large.floor_ratio == pytest.approx(202 / (4096 * 0.044))
    assert "max-autotune" in large.missing_incumbents
    assert (small.candidate, small.fallback) == (None, "eager")


def test_an_unfinished_run_shows_its_winners_so_far():
    result = summarise(searched())
    assert [shape.candidate for shape in result.shapes] == [3, 1, 1]
    assert result.timed and not result.correct and result.speedup is None


def test_the_report_holds_every_part_and_fetches_nothing():
    page = Page(render_report(finished()))
    for expected in (
        *CELLS,
        "5.94×",
        "1.50×",
        "1.12×",
        "Progress",
        "Roofline",
        "Change 2",
        "wrong from row 64",
        "3.9e-03",
        "kernel.py calls eager PyTorch at tokens=16",
        "compute-sanitizer is not installed",
        "No dtype is given",
    ):
        assert expected in page.text
    assert page.tags.count("svg") == 2 and "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)


def test_without_a_gpu_nothing_reads_as_a_measurement():
    ledger = finished(1, 1, 1, timed=False)
    result, page = summarise(ledger), Page(render_report(ledger))
    assert not result.timed and not any(shape.speedups for shape in result.shapes)
    assert "Not timed" in page.text and "data-sheet roof" in page.text
    assert "Against" not in page.text and "Progress" not in page.text


def test_a_kernel_that_never_ran_is_called_so():
    ledger = finished(1, 1, 1, timed=False)
    verdict = Verdict(correct=False, reason="It compiles.", fault="unverified")
    final = ledger.outcome.final.model_copy(update={"verdict": verdict})
    outcome = ledger.outcome.model_copy(update={"final": final})
    text = Page(render_report(ledger.model_copy(update={"outcome": outcome}))).text
    assert "not verified: compiled, never run" in text and "checks passed" not in text


def test_a_run_named_after_its_request_is_titled_by_its_task():
    ledger = finished(task=f'"""residual add, then scale."""\n{TASK}')
    run = ledger.run.model_copy(update={"name": ledger.request.request[:20]})
    assert title(ledger.model_copy(update={"run": run})) == "residual add, then scale"
    assert title(ledger) == "scaled_sum"


def test_users_text_is_escaped():
    markup = "</pre><script>alert(1)</script><img src=x> $a$"
    page = Page(render_report(finished(request=markup, task=f"# {markup}\n{TASK}")))
    assert page.text.count(markup) == 2 and not {"script", "img"} & set(page.tags)


def test_a_run_that_failed_at_intake_has_a_report():
    ledger = searched()
    failure = Failure(cause="The task does not parse.", mend="Mend that line.")
    run = ledger.run.model_copy(update={"status": "failed", "failure": failure})
    bare = type(ledger)(run=run, request=ledger.request)
    assert "The task does not parse. Mend that line." in Page(render_report(bare)).text


def test_the_users_own_files_are_kept_beside_the_delivered_ones(tmp_path):
    mine = {"kernel.py": "mine", "report.html": "<p>mine", "result.json": '{"id": 7, "ms": 0.4}'}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    kept = write_files(finished(), tmp_path)
    assert {path.name.removesuffix(".orig"): path.read_text() for path in kept} == mine


def test_an_earlier_runs_kernel_is_replaced_unless_it_was_edited(tmp_path):
    ledger, kernel = finished(), tmp_path / "kernel.py"
    other = ledger.outcome.model_copy(update={"source": "# another\n"})
    write_files(ledger.model_copy(update={"outcome": other}), tmp_path)
    assert write_files(ledger, tmp_path) == []
    for edit, name in (("# one", "kernel.py.orig"), ("# two", "kernel.py.orig2")):
        kernel.write_text(ledger.outcome.source + edit)
        assert write_files(ledger, tmp_path) == [tmp_path / name]
        assert (tmp_path / name).read_text().endswith(edit)
    assert kernel.read_text() == ledger.outcome.source
