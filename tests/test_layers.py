import ast

from support.system import ROOT

LAYERS = ["signature", "build", "runtime", "targets", "captures", "checking", "cli"]


def test_a_layer_imports_only_from_those_before_it():
    for rank, layer in enumerate(LAYERS):
        later = tuple(f"kernyard.{name}" for name in LAYERS[rank + 1 :])
        for path in (ROOT / "src/kernyard" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom):
                    assert not node.module.startswith(later), f"{path} imports {node.module}"
