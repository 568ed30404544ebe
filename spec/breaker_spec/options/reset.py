"""Reset: an operator closes the breaker. It needs no setting, so it is always enabled."""

from .. import core as c
from .. import rules as r
from ..row import OptionTable, Row

# ruff: noqa: E501
# fmt: off
ROWS = (
    #   triggers source guard        dest      action              rules
    Row("reset", "*",   c.is_killed, "closed", c.start_generation, (r.RESET_KEEPS_SWITCH, r.RESET_CLOSES)),
    Row("reset", "*",   None,        "closed", c.start_generation, (r.RESET_CLOSES,)),
)
# fmt: on
TABLE = OptionTable(lambda settings: True, ROWS)
