"""How long a round takes: delay models, this machine's costs, simulation, and the comparison of codes."""
