"""The user's function as a graph: tracing it, analysing it, cutting it, and evaluating it in a ring."""
