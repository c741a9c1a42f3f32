"""The two ways in which a job ends without a result."""


class InputError(ValueError):
    """Bad input or impossible parameters. The message names the cause and, if there is one, a remedy."""


class ComputationFailure(RuntimeError):
    """Too few good results arrived, so there is no answer that can be vouched for."""
