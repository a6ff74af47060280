"""Where the files of the `condition` and `cluster` groups are found."""

from collections.abc import Sequence
from pathlib import Path

from simstudy.errors import InputError, unknown

SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds these folders inside the package; a checkout, beside it.
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
CONFIGS = _ROOT / "configs"
TEMPLATE = CONFIGS / "new_condition.yaml"
BUILT_IN = {"condition": _ROOT / "conditions", "cluster": CONFIGS / "cluster"}
OWN = {
    "condition": (Path("conditions"),),
    "cluster": (Path("cluster"), Path("configs", "cluster")),
}


def options(group: str) -> dict[str, Path]:
    """The group's files by name. A user's own hides a built-in one."""
    found: dict[str, Path] = {}
    for folder in (*OWN[group], BUILT_IN[group]):
        for path in sorted(folder.glob("*")):
            if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
                found.setdefault(path.stem, path)
    return found


def find(group: str, name: str, users: Sequence[Path] = ()) -> Path:
    """The file of a name or a path. `users` are the files whose `defaults` led to it.

    A base is sought first beside the file that names it, and is never one of its own users: so
    `./conditions/scale_power.yaml` can build on the built-in `scale_power`.
    """
    given = Path(name).expanduser()
    is_path = given.suffix.lower() in SUFFIXES or len(given.parts) > 1
    folders = [*OWN[group], BUILT_IN[group]]
    if users:
        folders.insert(0, users[-1].parent)
    else:
        # The working folder comes first for a path, and last for a name.
        folders.insert(0 if is_path else len(folders), Path())
    endings = ("", *SUFFIXES) if is_path else SUFFIXES
    paths = (folder / f"{given}{ending}" for folder in folders for ending in endings)
    candidates = [path for path in paths if path.is_file()]
    taken = {path.resolve() for path in users}
    for candidate in candidates:
        if candidate.resolve() not in taken:
            return candidate
    if candidates:
        raise InputError(f"'{name}' builds on itself")
    if is_path and given.parent.is_dir():
        beside = [path for path in given.parent.iterdir() if path.suffix.lower() in SUFFIXES]
        raise unknown(f"{group} file", name, sorted(map(str, beside)))
    raise unknown(group, name, options(group))


def new_path(name: str | Path) -> Path:
    """Where a new condition of this name or path goes. Nothing is ever written over."""
    given = Path(name).expanduser()
    if not given.stem.strip("."):
        raise InputError(f"'{name}' cannot be the name of a condition")
    has_suffix = given.suffix.lower() in SUFFIXES
    folder = Path() if has_suffix or len(given.parts) > 1 else OWN["condition"][0]
    paths = [given] if has_suffix else [folder / f"{given}{suffix}" for suffix in SUFFIXES]
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already: choose another name, or remove it")
    return paths[0]
