"""Which of this machine's GPUs a command uses."""

import os

from warpwright.contract.errors import InputError
from warpwright.contract.system import require_judge
from warpwright.evaluator.gpus import visible_gpus


def choose_gpus(text: str | None) -> list[int | None]:
    """Read `--gpus`. On a machine without one, "all" is `[None]`: the CPU.

    "none" hides every GPU from this process and its children, to compile for another target.
    """
    require_judge()
    if text == "none":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return [None]
    present = visible_gpus()
    if text is None or text.strip().lower() == "all":
        return [*present] or [None]
    names = {str(gpu): gpu for gpu in present}
    chosen = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in chosen:
        if name not in names:
            shown = f"the GPUs {', '.join(names)}" if names else "no GPU"
            raise InputError(
                f"--gpus names {name!r}, but this machine shows {shown}.",
                "Write all, none, or numbers as in 0,1.",
            )
    return [names[name] for name in chosen]
