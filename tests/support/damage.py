"""Ways to damage an ONNX file, each written as a few nodes on its way in or out.

The nodes turn `good` into `bad`. They may read `given`, the first input, and its `rows` and `length`.
"""

import onnx

FACTS = """
    zero = Constant<value_int=0>()  one = Constant<value_int=1>()  last = Constant<value_ints=[-1]>()
    given = Identity(FIRST)  size = Shape(given)  rows = Gather(size, zero)  length = Gather(size, one)
"""
NEGATED_IF = "negated = Neg(good)  bad = Where(when, negated, good)"


def reversed_along(axis):
    return f"""far = Constant<value_ints=[-999999]>()  axis = Constant<value_ints=[{axis}]>()
        bad = Slice(good, last, far, axis, last)"""


def at_place(place, axis):
    """`when` is true at one place along an axis of `good`."""
    return f"""whole = Shape(good)  axis = Constant<value_int={axis}>()  count = Gather(whole, axis)
        places = Range(zero, count, one)  place = Constant<value_int={place}>()  flat = Equal(places, place)
        rank = Shape(whole)  ones = Expand(one, rank)  axes = Constant<value_ints=[{axis}]>()
        shape = ScatterElements(ones, axes, last)  when = Reshape(flat, shape)"""


def above(size, limit):
    """`when` is true if `rows` or `length` is above the limit."""
    return f"limit = Constant<value_int={limit}>()  when = Greater({size}, limit)"


def damage_output(model, name, nodes):
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["damage.good" if it == name else it for it in names]
    model.graph.node.extend(_parsed(model, nodes, bad=name))


def damage_input(model, name, nodes):
    for node in model.graph.node:
        node.input[:] = ["damage.bad" if it == name else it for it in node.input]
    for place, node in enumerate(_parsed(model, nodes, good=name)):
        model.graph.node.insert(place, node)


def negate_weight(model):
    """The largest matrix that is not a table."""
    tables = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    matrices = [it for it in model.graph.initializer if len(it.dims) > 1 and it.name not in tables]
    weight = max(reversed(matrices), key=lambda it: len(it.raw_data))
    weight.raw_data = (-onnx.numpy_helper.to_array(weight)).tobytes()


def _parsed(model, nodes, **names):
    own = {it.name for it in model.graph.input}
    graph = onnx.parser.parse_graph(f"g () => () {{ {FACTS} {nodes} }}")
    names["FIRST"] = next(name for name in ("input_ids", "input_values") if name in own)
    for node in graph.node:
        for values in (node.input, node.output):
            values[:] = [names.get(it, it if it in own else f"damage.{it}") for it in values]
    return graph.node
