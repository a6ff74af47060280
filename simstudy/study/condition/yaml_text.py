"""YAML as people type it, within stated limits, as plain mappings, lists and scalars."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from simstudy.errors import InputError, located
from simstudy.study.condition.scalars import scalar

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
# These two count what aliases expand to.
MAX_VALUES = 100_000
MAX_KEYS = 5_000

# The tag of a scalar without quotes.
_PLAIN = "plain"
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep, which is the limit"


def read_file(path: Path) -> dict[str, Any]:
    with located(file=path):
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_BYTES:,} bytes")
        keys = read_text(content)
        if not isinstance(keys, dict):
            raise InputError("expected lines of `key: value`. `simstudy new NAME` writes a start")
        return keys


def read_text(content: str | bytes) -> Any:
    """Bytes are UTF-8, or UTF-16 with a byte-order mark."""
    try:
        root = yaml.compose(content, _Loader)
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"not UTF-8 text ({error.reason} at position {error.position}). Save it as UTF-8"
        ) from None
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(error)) from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    return None if root is None else _Expansion().value(root, 0)


def to_text(keys: Mapping[str, Any]) -> str:
    return yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=500)


def plain(value: Any) -> Any:
    """A copy of a value from Python that holds only what a file could."""
    return _Expansion().value(value, 0)


def _syntax_message(error: yaml.MarkedYAMLError) -> str:
    problem = " ".join(filter(None, [error.context, error.problem]))
    mark = error.context_mark or error.problem_mark
    if error.problem_mark and "simple key" not in problem and "quoted" not in problem:
        mark = error.problem_mark
    mend = "Check the indentation, put a space after each colon, and quote text that holds `: `"
    if "\\t" in problem:
        mend = "Use spaces, not tabs"
    elif "'`'" in problem:
        mend = "Remove any ``` lines, and quote text that begins with a backquote"
    place = f"line {mark.line + 1}: " if mark else ""
    return f"{place}not valid YAML ({problem}). {mend}"


class _Dumper(yaml.SafeDumper):
    """Writes lists on one line, and quotes text that we would read as a number."""

    def represent_data(self, data: Any) -> yaml.Node:
        node = super().represent_data(data)
        if isinstance(node, yaml.SequenceNode):
            node.flow_style = True
        elif isinstance(node, yaml.ScalarNode) and isinstance(data, str) and scalar(data) != data:
            node.style = "'"
        return node

    def ignore_aliases(self, data: Any) -> bool:
        return True


class _Loader(yaml.BaseLoader):
    """Builds nodes only, so that no tag can construct an object."""

    def __init__(self, content: str | bytes) -> None:
        super().__init__(content)
        # Text copied from a web page has these in place of spaces.
        self.buffer: str = self.buffer.replace("\N{NO-BREAK SPACE}", " ")

    def resolve(self, kind: type, value: object, implicit: Any) -> str:
        return _PLAIN if kind is yaml.ScalarNode and implicit[0] else ""

    def fetch_flow_collection_start(self, token: type) -> None:
        # The scanner reads ahead, in time that grows with the depth.
        if self.flow_level > MAX_DEPTH:
            raise InputError(f"line {self.line + 1}: {_TOO_DEEP}")
        super().fetch_flow_collection_start(token)

    def scan_plain(self) -> yaml.ScalarToken:
        """Inside `{}` or `[]`, YAML would cut `normal(0, 1)` at the comma. Keep it whole."""
        length = self._bracketed_length() if self.flow_level else 0
        if not length:
            return super().scan_plain()
        start, text = self.get_mark(), self.prefix(length)
        self.forward(length)
        self.allow_simple_key = False
        return yaml.ScalarToken(text.rstrip(), True, start, self.get_mark())

    def _bracketed_length(self) -> int:
        length = depth = opened = 0
        while (character := self.peek(length)) not in "\0\r\n":
            pair = character + self.peek(length + 1)
            if depth == 0 and (character in ",]}" or pair in (": ", " #")):
                break
            opened += character in "([{"
            depth += (character in "([{") - (character in ")]}")
            length += 1
        return length if opened and depth == 0 else 0


class _Expansion:
    """Copies YAML nodes or Python values, and counts them."""

    def __init__(self) -> None:
        self.values = self.keys = 0

    def value(self, item: Any, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        if self.values > MAX_VALUES or self.keys > MAX_KEYS:
            raise InputError(
                f"more than the limit of {MAX_KEYS:,} keys or {MAX_VALUES:,} values, "
                "with aliases written out"
            )
        if isinstance(item, yaml.Node):
            return self._node(item, depth)
        if isinstance(item, Mapping):
            self.keys += len(item)
            return {str(key): self._under(str(key), item[key], depth) for key in item}
        if isinstance(item, Path):
            return str(item)
        if hasattr(item, "tolist"):
            return self.value(item.tolist(), depth)
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if hasattr(item, "__len__") and hasattr(item, "__getitem__"):
            return [self.value(part, depth + 1) for part in item]
        raise InputError(f"expected a number, text, a list or a mapping, not {item!r}")

    def _under(self, key: str, item: Any, depth: int) -> Any:
        with located(key):
            return self.value(item, depth + 1)

    def _node(self, node: yaml.Node, depth: int) -> Any:
        if node.tag not in ("", _PLAIN, "tag:yaml.org,2002:str"):
            raise InputError(f"line {node.start_mark.line + 1}: remove the tag '{node.tag}'")
        if isinstance(node, yaml.ScalarNode):
            return scalar(node.value) if node.tag == _PLAIN else node.value
        if isinstance(node, yaml.SequenceNode):
            parts = [self.value(part, depth + 1) for part in node.value]
            # In a list, `null` is a name, as in `compare: [null, full]`.
            return ["null" if part is None else part for part in parts]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        self.keys += len(node.value)
        own: dict[str, Any] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be a name, not a list or a mapping")
            if key.value in own:
                raise InputError(f"line {line}: the key '{key.value}' is given twice. Keep one")
            own[key.value] = self._under(key.value, item, depth)
        bases = own.pop("<<", [])
        merged: dict[str, Any] = {}
        for base in reversed(bases if isinstance(bases, list) else [bases]):
            if not isinstance(base, dict):
                raise InputError(f"`<<` merges mappings, not {base!r}")
            merged |= base
        return merged | own
