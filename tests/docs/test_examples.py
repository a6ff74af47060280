"""Every example of the manual and the README runs: a page's blocks in order, in an empty folder.

`python` blocks share a namespace, and `sh` blocks run in bash. A block whose first line names a
file is written there. `bash` blocks need a queue, so their runs only print the job scripts.
`shell` blocks install, test or time the project, and `text` is output or a formula.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOT_RUN = {"text", "shell"}
PRELUDE = "import pathlib as _pathlib, subprocess as _subprocess"
CHECK = "import runpy; runpy.run_path({!r}).get({!r}, dict)(**globals())"


def as_python(language, code):
    if language == "bash":
        return as_python("sh", re.sub(r"(simstudy run .*)", r"\1 cluster.dry_run=true", code))
    if language == "sh":
        return f"_subprocess.run(['bash', '-euxo', 'pipefail', '-c', {code!r}], check=True)"
    lines = [code] if language == "python" else []
    if path := re.match(r"# (\S+\.(yaml|py))\n", code):
        lines.append(f"_pathlib.Path({path[1]!r}).parent.mkdir(exist_ok=True)")
        lines.append(f"_pathlib.Path({path[1]!r}).write_text({code!r}, encoding='utf-8')")
    assert lines, f"a block that would not run: {language}\n{code}"
    return "\n".join(lines)


def examples(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [(t.info, t.content) for t in tokens if t.type == "fence" and t.info not in NOT_RUN]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [*filter(examples, PAGES)], ids=lambda page: page.relative_to(ROOT).as_posix()
)
def test_the_examples_of_a_page_run(page, tmp_path):
    script, command, folder = tmp_path / "page.py", tmp_path / "simstudy", tmp_path / "empty"
    blocks = [as_python(*example) for example in examples(page)]
    claims = CHECK.format(str(ROOT / "tests/docs/claims.py"), page.stem.replace("-", "_"))
    script.write_text("\n".join([PRELUDE, *blocks, claims]), encoding="utf-8")
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m simstudy "$@"\n')
    command.chmod(0o755)
    folder.mkdir()
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
