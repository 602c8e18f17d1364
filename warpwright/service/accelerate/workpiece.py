"""The model that is to be accelerated, wherever it runs."""

from dataclasses import dataclass
from typing import Protocol

from warpwright.contract.contract import Contract
from warpwright.evaluator.protocol import Executor, ProveJob, RankJob
from warpwright.evaluator.whole_model.records import Proof, Ranking, Swap, Wanted


class Workpiece(Protocol):
    def rank(self, wanted: Wanted) -> Ranking: ...

    def prove(self, swaps: tuple[Swap, ...]) -> Proof: ...


@dataclass(frozen=True)
class ConfinedModel:
    """A task file's model, which runs only in an executor's confined children."""

    contract: Contract
    executor: Executor

    def rank(self, wanted: Wanted) -> Ranking:
        return self.executor.run(RankJob(contract=self.contract, wanted=wanted))

    def prove(self, swaps: tuple[Swap, ...]) -> Proof:
        return self.executor.run(ProveJob(contract=self.contract, swaps=swaps))
