"""Commands, servers and workers, forked from one parent that has done their slow imports."""

import gc
import multiprocessing
import os
import runpy
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "matplotlib.figure",
        "warpwright.agents.models.openai_responses",
        "warpwright.api.server",
        "warpwright.graph.loop",
    ]
)


class Forked(CONTEXT.Process):
    """Like the `Popen` of `python -m MODULE ARGUMENTS 2>> LOG`."""

    def __init__(self, module, arguments, environment, log):
        super().__init__(daemon=True)
        self.module, self.arguments, self.environment, self.log = (
            module,
            arguments,
            environment,
            log,
        )
        self.start()

    def run(self):
        gc.freeze()  # or each collection would walk, and so copy, all that the parent holds
        os.environ.clear()
        os.environ.update(self.environment)
        os.dup2(os.open(self.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.stderr.fileno())
        sys.argv[1:] = self.arguments
        runpy.run_module(self.module, run_name="__main__")

    def wait(self):
        self.join()
        return self.exitcode
