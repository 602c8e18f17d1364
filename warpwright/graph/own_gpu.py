"""The GPU that a run belongs to.

A home may move to a machine with no GPU before a run's contract is frozen, as it does when an
external model writes the reference. Frozen there, the run would never be timed.
"""

from warpwright.contract.readings import Machine
from warpwright.store.store import Store

KEY = "gpu"


def remember_gpu(store: Store, run_id: str, machine: Machine | None) -> None:
    """The first machine that has a GPU stays."""
    if machine and machine.device:
        store.memos.put(run_id, KEY, machine)


def gpu_of(store: Store, run_id: str) -> Machine | None:
    """Where the run was frozen or, until it is, where it was started; `None` for no GPU."""
    if setup := store.ledgers.setup(run_id):
        return setup.machine if setup.machine.device else None
    return store.memos.get(run_id, KEY, Machine)
