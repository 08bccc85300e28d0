"""Sure shields on a model whose commands act late. Only a repair of a `grid` shield makes one."""
