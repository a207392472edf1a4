"""A program as text or as a Mermaid diagram."""

from mava_like.graph.program import Node, Program
from mava_like.host.console import aligned


def as_table(program: Program) -> str:
    rows = [("node", "class", "device", "calls")]
    rows += [
        (name, _kind(program.nodes[name]), program.nodes[name].options.device, ", ".join(callees))
        for name, callees in program.check().items()
    ]
    return "\n".join([program.name, *aligned(rows, left=4)])


def as_mermaid(program: Program) -> str:
    # Node names may be Mermaid keywords, so they appear only inside quoted labels.
    ids = {name: f"n{index}" for index, name in enumerate(program.nodes)}
    lines = [f'  {ids[name]}["{name}"]' for name in program.nodes]
    for name, callees in program.check().items():
        lines += [f"  {ids[name]} --> {ids[callee]}" for callee in callees]
    return "\n".join(["flowchart LR", *lines])


def _kind(node: Node) -> str:
    return getattr(node.constructor, "__name__", type(node.constructor).__name__)
