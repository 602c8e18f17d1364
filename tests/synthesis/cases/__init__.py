"""References spelled in many ways, each with the number of launches that its best direction takes."""

from tests.synthesis.cases.attention import ATTENTION
from tests.synthesis.cases.elementwise import ELEMENTWISE
from tests.synthesis.cases.products import PRODUCTS
from tests.synthesis.cases.recurrences import RECURRENCES
from tests.synthesis.cases.reductions import LONG_ROWS, REDUCTIONS
from tests.synthesis.cases.updates import UPDATES

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "reduction": REDUCTIONS,
    "long row": LONG_ROWS,
    "recurrence": RECURRENCES,
    "product": PRODUCTS,
    "attention": ATTENTION,
    "update": UPDATES,
}
ALL = {
    f"{family}: {name}": entry
    for family, cases in FAMILIES.items()
    for name, entry in cases.items()
}
