"""What can be told from a graph alone: degrees, magnitudes, work and memory."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from hpc_lcc.errors import InputError
from hpc_lcc.fields.scaling import survey
from hpc_lcc.limits import MAX_BITS
from hpc_lcc.program.graph import Graph, Node


def degree(graph: Graph, input_degrees: Sequence[int]) -> int:
    """The highest degree of an output, when the inputs are polynomials of the given degrees."""
    found: list[int] = []
    for node in graph.nodes:
        operands = [found[arg] for arg in node.args]
        if node.op == "input":
            found.append(input_degrees[node.detail])
        elif node.op == "product":
            found.append(sum(operands))
        else:
            found.append(max(operands, default=0) * (node.detail if node.op == "power" else 1))
    return max((found[output] for output in graph.outputs), default=0)


def depends_on_inputs(graph: Graph) -> list[bool]:
    found: list[bool] = []
    for node in graph.nodes:
        found.append(node.op == "input" or any(found[arg] for arg in node.args))
    return found


def magnitudes(graph: Graph, input_bounds: Sequence[int] | Sequence[Fraction]) -> list[Fraction]:
    """A bound on the entries of each output of an integer graph, from bounds on those of the inputs.

    As a function of the input bounds this is a polynomial with no negative coefficient. So its growth, when
    they grow, also bounds how far an output can move when the inputs do.
    """
    found: list[Fraction] = []
    for node in graph.nodes:
        operands = [found[arg] for arg in node.args]
        if node.op == "input":
            bound = Fraction(input_bounds[node.detail])
        elif node.op == "constant":
            bound = survey(node.detail.values, "a constant").largest
        elif node.op == "add":
            bound = Fraction(sum(abs(c) * each for c, each in zip(node.detail, operands, strict=True)))
        elif node.op == "product":
            bound = Fraction(math.prod(operands) * math.prod(graph.summed(node).values()))
        else:
            bound = limited_power(operands[0], node.detail if node.op == "power" else 1)
        found.append(limited_power(bound, 1))
    return [found[output] for output in graph.outputs]


def limited_power(number: Fraction, exponent: int) -> Fraction:
    """A power, refused before it is computed if it would be too long."""
    bits = (max(abs(number.numerator), number.denominator).bit_length() - 1) * exponent
    if bits > MAX_BITS:
        raise InputError(
            f"the exact result needs integers of more than {MAX_BITS:,} bits, which is past the limit: "
            "lower the degree or --bound, or use --precision, --prime or --field real"
        )
    return number**exponent


def is_gram(node: Node) -> bool:
    """Whether a product is an array times its own transpose."""
    if node.op != "product" or len(node.args) != 2 or node.args[0] != node.args[1]:
        return False
    left, right = node.labels
    return all(a == b or (a not in right and b not in left) for a, b in zip(left, right, strict=True))


def work(graph: Graph) -> int:
    """Multiply-adds in one lane."""
    total = 0
    for node in graph.nodes:
        if node.op == "product" and not node.is_transpose:
            terms = node.size * math.prod(graph.summed(node).values())
            total += terms // 2 if is_gram(node) and node.labels[0] != node.labels[1] else terms
        elif node.op == "add":
            total += node.size * len(node.args)
        elif node.op == "power":
            total += node.size * (node.detail.bit_length() + node.detail.bit_count() - 2)
    return total


def last_readers(graph: Graph) -> Mapping[int, list[int]]:
    """For each node, the values that nothing needs once it has run."""
    last = {arg: index for index, node in enumerate(graph.nodes) for arg in node.args}
    freed: dict[int, list[int]] = {index: [] for index in range(len(graph.nodes))}
    for arg in last.keys() - set(graph.outputs):
        freed[last[arg]].append(arg)
    return freed


def peak_entries(graph: Graph) -> int:
    """The most entries that evaluation holds at once, beside its inputs."""
    sizes = [0 if node.op == "input" or node.is_transpose else node.size for node in graph.nodes]
    held = peak = 0
    for index, freed in last_readers(graph).items():
        held += sizes[index]
        peak = max(peak, held)
        held -= sum(sizes[arg] for arg in freed)
    return peak
