import re
from pathlib import Path


def test_the_examples_print_what_the_page_says(capsys):
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"# gives (.*)", code)
