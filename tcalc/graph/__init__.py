"""The typed graph: nodes, the kinds of op, and the rules for shapes."""
