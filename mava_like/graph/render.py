"""A program as text or as a Mermaid diagram."""

from mava_like.graph.program import Node, Program


def as_text(program: Program) -> str:
    rows = [("node", "class", "device", "calls")]
    rows += [
        (name, _kind(program.nodes[name]), program.nodes[name].options.device, ", ".join(callees))
        for name, callees in program.check().items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([program.name, *lines])


def as_mermaid(program: Program) -> str:
    # Node names may be Mermaid keywords, so they appear only inside quoted labels.
    ids = {name: f"n{index}" for index, name in enumerate(program.nodes)}
    lines = [f'  {ids[name]}["{name}"]' for name in program.nodes]
    for name, callees in program.check().items():
        lines += [f"  {ids[name]} --> {ids[callee]}" for callee in callees]
    return "\n".join(["flowchart LR", *lines])


def _kind(node: Node) -> str:
    return getattr(node.constructor, "__name__", type(node.constructor).__name__)
