from pathlib import Path

from ptoc.isa.reference import markdown

DOCS = Path(__file__).parents[3] / "docs"


def test_the_operation_reference_is_current():
    assert (DOCS / "operations.md").read_text() == markdown(), "run python -m ptoc.isa.reference > docs/operations.md"


def test_the_example_runs():
    example = (DOCS / "assembly.md").read_text().split("```python\n")[1].split("```")[0]
    exec(example, names := {})
    assert names["y"].any()
