from tests.evaluator.kit import contract_for, task
from warpwright.evaluator.judge.footprint import Footprint
from warpwright.evaluator.protocol import DescribeJob

GIB = 1 << 30


def test_a_truth_that_cannot_be_sliced_is_counted_whole(executor):
    def needed(rows):
        source = task("return x.exp()", f"torch.randn({rows}, n // {rows})", "n = 2**30")
        contract = contract_for(source)
        description = executor.run(DescribeJob(contract=contract))
        return Footprint(description, contract.cells[0]).judging(workers=1)

    assert needed(rows=1) > needed(rows=64) + 8 * GIB


def test_what_the_reference_makes_along_the_way_counts(executor):
    outer = task("return (x[:, None] * x).sum(1)", constants="n = 300")
    contract = contract_for(outer, ["n=64", "n=32768"])
    description = executor.run(DescribeJob(contract=contract))
    assert description.largest_results == {"n=32768": 32768**2, "n=64": 64**2}
    small, large = (Footprint(description, cell).judging(workers=1) for cell in contract.cells)
    assert small < 2 * GIB
    assert large > small + 2 * 4 * GIB  # the judge's products, and eager PyTorch's
