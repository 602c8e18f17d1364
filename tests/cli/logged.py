"""The command line in a process group of its own, with each job logged beside the home."""

import os

from warpwright.cli.main import main
from warpwright.contract.settings import Settings
from warpwright.service.local import LocalGpus

run = LocalGpus.run


def logged(self, job, cancel=None):
    with (Settings().home.parent / "jobs.log").open("a") as log:
        print(job.kind, job.content_hash(), file=log)
    return run(self, job, cancel)


if __name__ == "__main__":
    os.setsid()
    LocalGpus.run = logged
    main()
