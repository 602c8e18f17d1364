"""Write a small home folder with this version, for every later one to open:

    python -m tests.homes.write

It holds a real run on the CPU and, on the simulated GPU, a run with a scripted model, a batch, and
runs that wait, failed and were cancelled. Its databases are saved as SQL, beside what they held.
Do not write a released version's folder again.
"""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import warpwright
from tests.agents.modelled.bench import Bench, edit, whole
from tests.graph.scripted import TASK, request
from tests.homes.contents import contents
from warpwright.contract.contract import Reference
from warpwright.contract.request import RunRequest
from warpwright.evaluator.local import LocalExecutor
from warpwright.service import runs
from warpwright.service.batch_files.files import Upload
from warpwright.service.batch_files.reader import read_batch
from warpwright.service.batches.creation import create_batch
from warpwright.service.steering import send_message
from warpwright.service.submission import Options
from warpwright.store.store import Store

USUAL_HOME = "~/.local/share/warpwright"


def fill(store):
    with LocalExecutor() as executor:
        for words in ("Bias then ReLU over 64 x 100 in fp32", "Something that no rule knows"):
            runs.drive(store, runs.create(store, RunRequest(request=words)).id, executor)
    with pytest.MonkeyPatch.context() as patch:
        bench = Bench(store, patch)
        bench.drive(bench.start(request(two_cells=True)))
        sent = {"plan.csv": b"task,max_trials\nrelu.py,1\ngone.py,\n", "relu.py": TASK.encode()}
        plan = read_batch(Upload(sent, store.blobs.put), Options())
        bench.drive(create_batch(store, "ba7c4ba7c400", "plan.csv", plan).slots[0].run)

        recorded = Reference(source=TASK, attachments={"values": store.blobs.put(b"recorded")})
        runs.cancel(store, runs.create(store, RunRequest(reference=recorded)).id)

        slower = [edit("us=200", f"us={time}") for time in (210, 220, 230)]
        bench.script(
            implementer=[whole(200), *slower, whole(100)],
            diagnoser=[json.dumps({"finding": "The loads are narrow.", "measurement": "sectors"})],
        )
        steered = bench.start()
        send_message(store, steered, "Try wider loads.", confirm=False)
        bench.drive(steered)


def main():
    folder = Path(__file__).with_name(warpwright.__version__)
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as home:
        os.environ.update(WARPWRIGHT_HOME=home, CUDA_VISIBLE_DEVICES="")
        store = Store.open()
        fill(store)
        for name in ("store", "checkpoints"):
            with closing(sqlite3.connect(Path(home, f"{name}.sqlite"))) as database:
                text = "\n".join(database.iterdump()).replace(home, USUAL_HOME)
            (folder / f"{name}.sql").write_text(text + "\n", "utf-8")
        (folder / "contents.json").write_text(json.dumps(contents(store), indent=1) + "\n")


if __name__ == "__main__":
    main()
