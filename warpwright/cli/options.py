"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

RunId = Annotated[str, Argument(metavar="RUN", help='A run\'s id, the start of one, or "last".')]
Json = Annotated[bool, Option("--json", help="Print one JSON document; progress goes to stderr.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write the results.")]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=N,...",
        help='One shape, as overrides of the task\'s constants; "default" is its own and '
        "tokens=64..4096 a range. Repeat for more.",
    ),
]
Model = Annotated[
    str | None,
    Option(
        "--model",
        metavar="none|external|anthropic:ID|openai:ID",
        help="The model that takes over where the built-in rules end.",
    ),
]
BaseUrl = Annotated[
    str | None, Option(metavar="URL", help="An OpenAI-compatible server, such as vLLM or Ollama.")
]
FanOut = Annotated[
    int | None,
    Option(metavar="N", min=1, max=4, help="Let the model work on up to N directions at once."),
]
Language = Annotated[
    str | None, Option(metavar="triton|cuda|hip|amdgcn", help="The kernel's language.")
]
Target = Annotated[
    str | None,
    Option(metavar="sm_90|gfx950|...", help="The GPU to compile for. Default: this machine's."),
]
Objective = Annotated[
    Literal["latency", "throughput", "energy", "memory"] | None,
    Option(help="What to minimise. Default: latency."),
]
Backward = Annotated[bool, Option("--backward", help="Cover the backward pass too.")]
Gpus = Annotated[str | None, Option(metavar="all|0,1|none", help="The GPUs that may be used.")]
Tolerance = Annotated[
    str | None,
    Option(
        "--tolerance",
        metavar="NAME=X,...",
        help="factor= and floor= adjust the precision ruler, rtol= and atol= replace it, "
        "tf32=all|convolutions|none says where TF32 is allowed. "
        "A bare number is both rtol and atol.",
    ),
]
Libraries = Annotated[
    Literal["matmul", "none"] | None,
    Option(help="Library calls that a kernel file may make. Default: matmul."),
]
MaxTrials = Annotated[int | None, Option(metavar="N", help="Stop after this many candidates.")]
MaxSeconds = Annotated[float | None, Option(metavar="N", help="Stop searching after this long.")]
MaxTokens = Annotated[int | None, Option(metavar="N", help="Spend at most this many tokens.")]
MaxCost = Annotated[float | None, Option(metavar="USD", help="Spend at most this much on models.")]
Jobs = Annotated[
    int | None, Option(metavar="N", min=1, max=256, help="Runs at once. Default: two a GPU.")
]
