"""Run the README's condition, and draw its power curves to docs/power.svg.

python -m scripts.readme_figure
"""

import re
import tempfile
from pathlib import Path

import simstudy
from scripts.pages import ROOT, read


def main() -> None:
    [condition] = re.findall(r"```yaml\n(.*?)```", read("README.md"), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "variability.yaml")
        path.write_text(condition, encoding="utf-8")
        results = simstudy.run(path, output=Path(folder, "results"), quiet=True)
        figure = results.plot("power", "detect", x="subjects", color="scale_var")
    figure.spec.pop("title")
    figure.spec.get("spec", figure.spec)["height"] = 150
    figure.save(ROOT / "docs/power.svg")


if __name__ == "__main__":
    main()
