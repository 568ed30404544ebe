"""With `evaluate_on_success` 0, only a failure can open the breaker from closed."""

from .. import rules as r
from ..row import OptionTable, Row
from .window import is_success

# fmt: off
ROWS = (
    #   triggers    source    guard       dest  action rules
    Row("evaluate", "closed", is_success, None, None,  (r.SUCCESS_NOT_EVALUATED,)),
)
# fmt: on
TABLE = OptionTable(lambda settings: settings.evaluate_on_success == 0, ROWS)
