"""List the conditions: your own in ./conditions, then the built-in ones."""

import argparse

from simstudy.errors import InputError
from simstudy.study.condition import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(args: argparse.Namespace) -> None:
    from simstudy.study.condition.yaml_text import read_file

    conditions = files.options("condition")
    width = max(map(len, conditions))
    folder = None
    for name, path in conditions.items():
        if path.parent != folder:
            built_in = path.parent.resolve() == files.BUILT_IN["condition"]
            print("\n" * bool(folder) + ("Built in:" if built_in else f"In {path.parent}:"))
            folder = path.parent
        try:
            description = str(read_file(path).get("description") or "")
        except InputError as error:
            description = f"(cannot be read: {error.message})"
        print(f"  {name:<{width}}  {' '.join(description.split())}".rstrip())
    print(f"\nClusters: {', '.join(files.options('cluster'))}")
