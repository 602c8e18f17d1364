import csv
import io
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from warpwright.contract.errors import InputError
from warpwright.contract.record import digest
from warpwright.service.batch_files.files import DiskFiles, Upload
from warpwright.service.batch_files.reader import read_batch
from warpwright.service.submission import Options

SUITE = Path(__file__).parents[2] / "benchmarks" / "suite"
TASK = "import torch\nrows = 4\n"
CLEAN = 'name,request,max_cost\nnorm,"RMSNorm, 8 × 64",0.5\nact,GELU,\n'


def read(name, content, shared=None, max_rows=None, **others):
    content = content.encode() if isinstance(content, str) else content
    sent = {name: content} | {f"{stem}.py": text.encode() for stem, text in others.items()}
    return read_batch(Upload(sent, digest), shared or Options(), max_rows)


def essentials(batch):
    return [(r.name, r.request.request, r.request.budget.max_cost) for r in batch.rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nName;Request;Max Cost\nnorm;RMSNorm, 8 × 64;0,5\nact;GELU;\n",
        "NAME\tREQUEST\tmax-cost\t\nnorm\tRMSNorm, 8 × 64\t0.5\t\nact\tGELU\n",
        "Task,,\nKernels for May,,\n,,\n" + CLEAN.replace("\nact", "\n,,\n\n# later\nact"),
        CLEAN.replace("\nact", "\nname,request,max_cost\nact"),
        ',name,request,max_cost\n0,norm,"RMSNorm, 8 × 64",0.5\n1,act,GELU,\n',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(content):
    expected = [("norm", "RMSNorm, 8 × 64", 0.5), ("act", "GELU", None)]
    assert essentials(read("b.csv", content)) == expected


def test_a_lone_column_of_requests_may_hold_bare_commas():
    (row,) = read("b.csv", "request\nSoftmax, fp32; 8 rows\n").rows
    assert row.request.request == "Softmax, fp32; 8 rows"


@pytest.mark.parametrize(
    ("name", "content", "line", "problem"),
    [
        ("b.csv", "request,max_trials\nA,1\nB, and more,2\nC,3\n", 3, "under no column name"),
        ("b.csv", 'request,max_trials\nA,1\n"B,2\nC,3\n', 3, "quote is left open"),
        ("b.csv", "request;max_tokens\nA;1\nB;20.000\nC;3\n", 3, "country to country"),
        ("b.csv", 'request,max_trials\n"A\nA",1\nB,many\nC,3\n', 4, "max_trials: Input should"),
        ("b.csv", "request,task\nA,\nB,gone.py\nC,\n", 3, "gone.py was not sent"),
        ("b.csv", "request,shapes\nA,\nB,rows=\nC,\n", 3, "shape 'rows=' cannot be read"),
        ("b.csv", "name,request\na,A\nb,\nc,C\n", 3, "nothing to optimise"),
        ("b.jsonl", '"A"\n\n{"request": \n"C"\n', 3, "not valid JSON"),
        ("b.json", '["A",\n {"request": "B", "request": "b"},\n "C"]', 2, "given twice"),
        ("b.json", '{"runs": [\n"A",\n{"request": "B", "max_trails": 1}, "C"]}', 3, "max_trials?"),
        ("b.json", '["A", {"request": "B", "base_url": "x"}, "C"]', 2, "model's URL"),
        ("b.json", '["A",\n\n7, "C"]', 3, "A row is"),
        ("b.yaml", "- A\n- request: B\n  request: b\n- C\n", 2, "given twice"),
        ("b.yaml", "tasks:\n- A\n- !!python/name:os.getcwd ''\n- C\n", 3, "not plain YAML"),
    ],
)
def test_a_bad_row_fails_alone_with_its_line(name, content, line, problem):
    first, bad, last = read(name, content).rows
    assert (first.request.request[0], last.request.request) == ("A", "C")
    assert (bad.request, bad.line) == (None, line)
    assert problem in bad.problem


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.csv", "", "has no rows"),
        ("b.csv", "request\n", "has no rows"),
        ("b.csv", "Softmax,3\nGELU,4\n", "No header row"),
        ("b.csv", "request,Request\nA,B\n", "two columns named request"),
        ("b.csv", b"PK\x03\x04\x14\x00", "Save a workbook as CSV"),
        ("b.txt", "Softmax", "kind of file is not read"),
        ("b.json", '[\n"A",\n]', "Line 3, column 1"),
        ("b.json", "[" * 100_000, "nested too deeply"),
        ("b.json", '{"max_trials": 2, "runs": ["A"]}', "has max_trials at its top level"),
        ("b.yaml", "- A\n\t- B", "Line 2 is not valid YAML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(name, content, cause):
    with pytest.raises(InputError, match=f"^{name}.*{cause}"):
        read(name, content)


def test_too_many_rows_are_refused():
    assert len(read("b.yaml", "[A, B]", max_rows=2).rows) == 2
    with pytest.raises(InputError, match="more than 2 rows"):
        read("b.yaml", "[A, B, C]", max_rows=2)


def test_yaml_rows_share_options_by_merging_and_a_long_chain_stays_small():
    links = (f"- &r{n + 1} {{<<: [*r{n}, *r{n}], request: R{n}}}" for n in range(60))
    batch = read("b.yaml", "\n".join(["- &r0 {request: A, max_cost: 2}", *links]))
    assert essentials(batch)[-1] == ("r59", "R59", 2)


def test_a_rows_own_options_win_over_the_shared_ones():
    shared = Options(max_trials=5, objective="energy")
    plain, own = read("b.csv", "request,max_trials,objective\nA,,\nB,2,Memory\n", shared).rows
    assert (plain.request.budget.max_trials, plain.request.objective) == (5, "energy")
    assert (own.request.budget.max_trials, own.request.objective) == (2, "memory")


def test_names_are_unique_and_stay_inside_the_output_folder():
    names = ["../../x", "A", "a", "Summary.json", "...", "cafe\u0301", "x" * 199]
    batch = read("b.json", json.dumps([{"name": name, "request": "R"} for name in names]))
    expected = ["_.._x", "A", "a-2", "Summary.json-2", "line-5", "café", "x" * 160]
    assert [row.name for row in batch.rows] == expected


def test_an_upload_reads_only_what_was_sent(tmp_path):
    (tmp_path / "private.py").write_text(TASK)
    rows = ["tasks\\sent.py", str(tmp_path / "private.py")]
    sent, private = read("b.json", json.dumps(rows), sent=TASK).rows
    assert (sent.name, sent.request.reference.source) == ("sent", TASK)
    assert "was not sent" in private.problem


@pytest.mark.parametrize(
    ("paths", "found"),
    [
        (["a/net.py", "./a\\net.py"], [True, True]),
        (["a/net.py", "b/net.py"], [False, False]),
        (["b/net.py", "net.py"], [False, True]),
        (["net.py", "b/net.py"], [True, False]),
    ],
)
def test_one_uploaded_file_does_not_stand_for_two_paths(paths, found):
    rows = read("plan.csv", "\n".join(["task", *paths]), net=TASK).rows
    assert [bool(row.request) for row in rows] == found
    assert all(row.request or "could be another row's" in row.problem for row in rows)


def test_a_folder_gives_its_task_files_in_natural_order(tmp_path):
    for name in ("10_b.py", "2_a.py", "__init__.py", ".hidden.py", "notes.json"):
        (tmp_path / name).write_text(TASK)
    (tmp_path / "3_empty.py").write_text("")
    files = DiskFiles(tmp_path)
    rows = read_batch(files, Options()).rows
    assert [(row.name, bool(row.request)) for row in rows] == [
        ("2_a", True),
        ("3_empty", False),
        ("10_b", True),
    ]


DEFINITION = {
    "name": "double",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(x):\n    return 2 * x\n",
}
WORKLOADS = '{"axes": {"n": 8}}\n{"axes": {"n": 64}}\n'
PROBLEM = """\
files: [{name: reference.py, source: reference.py}, {name: utils.py, source: ../utils.py}]
benchmarks: [{n: 8}, {n: 64}]
"""
REFERENCE = """\
from utils import twice
def ref_kernel(data):
    return twice(data)
def generate_input(n):
    return torch.ones(n)
"""
BENCHMARKS = {
    "v1.5": {"v1.5/definition.json": json.dumps(DEFINITION), "v1.5/workload.jsonl": WORKLOADS},
    "definitions/op/double.json": {
        "definitions/op/double.json": json.dumps(DEFINITION),
        "workloads/op/double.jsonl": WORKLOADS,
    },
    "set/double": {
        "set/double/task.yml": PROBLEM,
        "set/double/reference.py": REFERENCE,
        "set/double/submission.py": "pass",
        "set/utils.py": "def twice(x):\n    return 2 * x\n",
    },
}


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_folder_may_hold_tasks_in_a_benchmarks_own_format(tmp_path):
    lay_out(tmp_path, BENCHMARKS["v1.5"])
    for path in (tmp_path, tmp_path / "v1.5"):
        (row,) = read_batch(DiskFiles(path), Options(max_trials=2)).rows
        assert (row.name, row.request.benchmark.task) == ("v1.5", "double")
        assert (len(row.request.cells), row.request.budget.max_trials) == (2, 2)


def test_a_rows_shapes_replace_those_of_a_benchmark_with_their_range(tmp_path):
    lay_out(tmp_path, BENCHMARKS["v1.5"] | {"plan.csv": "task,shapes\nv1.5,\nv1.5,n=100\n"})
    own, given = (r.request for r in read_batch(DiskFiles(tmp_path / "plan.csv"), Options()).rows)
    assert own.ranges and not given.ranges and [c.label for c in given.cells] == ["n=100"]


@pytest.mark.parametrize("task", BENCHMARKS)
@pytest.mark.parametrize("listed", [False, True])
def test_a_benchmarks_task_reads_alike_on_disk_and_uploaded(tmp_path, task, listed):
    lay_out(tmp_path, BENCHMARKS[task] | {"plans/plan.csv": f"task\n../{task}\n"})
    disk = DiskFiles(tmp_path / ("plans/plan.csv" if listed else task))
    batch = read_batch(disk, Options())
    assert batch.rows[0].request.benchmark.task == "double"
    assert read_batch(Upload(disk.fetched, digest), Options()) == batch


@pytest.mark.parametrize("files", BENCHMARKS.values(), ids=BENCHMARKS)
def test_a_benchmarks_task_may_be_sent_without_its_folders(files):
    sent = {Path(name).name: text.encode() for name, text in files.items()}
    (row,) = read_batch(Upload(sent, digest), Options()).rows
    assert "2 * x" in row.request.reference.source and len(row.request.cells) == 2


def test_an_uploaded_problem_reads_only_what_was_sent(tmp_path):
    lay_out(tmp_path, BENCHMARKS["set/double"])
    problem = PROBLEM.replace("../utils.py", str(tmp_path / "set" / "utils.py"))
    sent = {"task.yml": problem.encode(), "reference.py": REFERENCE.encode()}
    (row,) = read_batch(Upload(sent, digest), Options()).rows
    assert "utils.py was not sent" in row.problem


def test_the_benchmark_suite_is_a_batch():
    listed = json.loads((SUITE / "suite.json").read_text())
    files = DiskFiles(SUITE / "suite.json")
    batch = read_batch(files, Options())
    assert set(batch.ignored) == {"tiny", "min_matmul_flops"}
    for row, entry in zip(batch.rows, listed, strict=True):
        assert row.name == Path(entry["task"]).stem
        assert row.request.request == entry["request"]
        assert row.request.reference.source == (SUITE / entry["task"]).read_text()
        assert [cell.overrides for cell in row.request.cells] == entry["shapes"]


def as_table(rows, delimiter):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


WRITERS = [
    (".csv", lambda rows: as_table(rows, ",")),
    (".csv", lambda rows: as_table(rows, ";")),
    (".tsv", lambda rows: as_table(rows, "\t")),
    (".json", lambda rows: json.dumps(rows, indent=1, ensure_ascii=False)),
    (".json", lambda rows: json.dumps({"runs": rows})),
    (".jsonl", lambda rows: "\n".join(map(json.dumps, rows))),
    (".yaml", lambda rows: yaml.safe_dump(rows, allow_unicode=True)),
]
WORDS = st.text(" ,;:|\"'#[]{}-\n\tabé×0", max_size=20).map(lambda text: f"a{text}z")
ROWS = st.fixed_dictionaries({"request": WORDS, "max_trials": st.integers(1, 10**6)})


@settings(max_examples=200)
@given(
    rows=st.lists(ROWS, min_size=1, max_size=5),
    writer=st.sampled_from(WRITERS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_every_format_gives_back_the_rows_that_were_written(rows, writer, encoding, newline):
    suffix, write = writer
    batch = read(f"b{suffix}", write(rows).replace("\n", newline).encode(encoding))
    found = [(row.request.request, row.request.budget.max_trials) for row in batch.rows]
    assert found == [(row["request"], row["max_trials"]) for row in rows]


PIECES = st.sampled_from(
    [
        *'[]{}",:;\n\t -?#7',
        "request",
        "task",
        "runs",
        "shapes",
        "name",
        "!!int ",
        "&a ",
        "*a ",
        "<<",
    ]
)


@settings(max_examples=400)
@given(st.lists(PIECES, max_size=14).map("".join), st.sampled_from(["csv", "json", "yaml"]))
def test_any_text_gives_rows_or_a_message(text, suffix):
    try:
        rows = read(f"b.{suffix}", text).rows
    except InputError as error:
        assert error.cause.startswith(f"b.{suffix}")
    else:
        assert all(bool(row.request) != bool(row.problem) for row in rows)
