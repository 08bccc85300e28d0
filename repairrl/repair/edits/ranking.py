"""What each kind of edit costs. A hypothesis ranks by the sum over its parts, lowest first."""

OFFSET = 2
"""Another offset or a wider bound, relative to the state: it predicts the next violation best."""

BOUND = 3
"""A wider constant bound."""

VALUE = 4
"""One more value."""

SPAN = 5
"""Every offset between those seen. It beats three separate ones."""

CONDITION = 10
"""One condition of an exception."""

RESPONSE = 10
"""An assumption's invariant becomes a response. It is tried after the other edits of its rank."""

UNSUPPORTED = 15
"""A condition that the evidence hardly supports, such as the past of an episode's first step."""

OWN_EXCUSE = 25
"""A condition on outputs in a guarantee's exception, with which the agent could excuse itself."""

WISHFUL = 25
"""A guarantee's own words about the environment's move, as in "the ice slips, but never into a hole"."""

LATE_GUARANTEE = 40
"""A guarantee's invariant becomes a response."""

LIFTED = 100
"""A condition with an integer constant taken from the trace."""

DELETION = 1000

SCALE = 20
"""A rule costs `rank * SCALE + preference`, so that preferences only order rules of one rank."""

LAST = 9
"""The worst preference."""
