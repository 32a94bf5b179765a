"""Reads the settings' files: YAML and JSON into plain data that remembers its lines.

Every YAML scalar stays text, and the models convert it. Left to YAML, the account id `0123` would
be 83 and the time `6:30` would be 390.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from meta_ads_dagster.config.errors import HIDDEN, Keys, Place, SettingsError, hide_secrets
from meta_ads_dagster.config.variables import MAX_FILE_BYTES

# Aliases can make a small file huge. Each value counts as its characters plus a fixed cost.
_MAX_COST = 4 * MAX_FILE_BYTES
_COST_OF_A_VALUE = 40
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_LINE_BREAK = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
# No secret belongs in these files, but one may be there by mistake, after such a key or in a URL.
_SECRET_KEY = re.compile(
    r"(secret|password|token|webhook|heartbeat|credential|connection_string"
    r"|(?<![a-z])(sas|(api|access|account|private)?key))\w*(\W|$)",
    re.IGNORECASE,
)
_KEY = re.compile(r"[\s-]*[\w$-]+:(\s|$)")
_LONGEST_SHOWN_LINE = 120


@dataclass(frozen=True)
class Document:
    """Data that is yet to be validated, and where it was written."""

    data: Any
    place: Place

    def __truediv__(self, key: str) -> "Document":
        """Return the part under `key`, whose data is None if there is no such part."""
        found = (part for name, part in self.parts().items() if name == key)
        return next(found, Document(None, self.place / key))

    def parts(self) -> dict[str, "Document"]:
        """Return the parts of a mapping by key. Anything else has none."""
        pairs = self.data.items() if isinstance(self.data, dict) else ()
        return {fold(key): Document(value, self.place / fold(key)) for key, value in pairs}

    def items(self) -> list["Document"]:
        """Return the items of a list. Anything else has none."""
        items = self.data if isinstance(self.data, list) else []
        return [Document(item, self.place / index) for index, item in enumerate(items)]

    def with_defaults(self, defaults: dict[str, Any]) -> "Document":
        """Return a mapping with `defaults` for the keys that it lacks."""
        if not isinstance(self.data, dict):
            return self
        lacking = {key: value for key, value in defaults.items() if key not in self.parts()}
        return Document(self.data | lacking, self.place)


def fold(key: object) -> str:
    """Return a key or name as it is compared: letter case and stray spaces do not count."""
    return str(key).strip().lower()


def read_file(path: Path) -> bytes:
    """Return the content of a settings file, refusing one over the size limit."""
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise place.mistake(f"cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_FILE_BYTES:
        raise place.mistake("is over the limit of 1 MiB. Check that it is the right file.")
    return content


def read_document(path: Path) -> Document:
    """Read a `.json` file as JSON, and any other as YAML."""
    content = read_file(path)
    place = Place(str(path))
    try:
        if path.suffix.lower() == ".json":
            data = json.loads(
                content,
                object_pairs_hook=lambda pairs: _json_object(pairs, place),
                parse_int=str,
                parse_float=str,
            )
            return Document(data, place)
        return _YamlReader(str(path), _text(content)).read()
    except json.JSONDecodeError as error:
        spot = Place(f"{path}, line {error.lineno}")
        raise spot.mistake(f"not valid JSON: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, error, _text(content)) from None
    except yaml.reader.ReaderError as error:
        line = len(_LINE_BREAK.split(_text(content)[: error.position]))
        problem = f"not valid YAML: it holds the character {chr(error.character)!r}. Remove that."
        raise Place(f"{path}, line {line}").mistake(problem) from None
    except UnicodeDecodeError:
        raise place.mistake("is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise place.mistake("is nested too deeply, or has an alias inside itself.") from None


def _text(content: bytes) -> str:
    """The file's text. YAML and JSON allow the same encodings: UTF-8, UTF-16 and UTF-32."""
    return content.decode(json.detect_encoding(content))


def _syntax_error(path: Path, error: yaml.MarkedYAMLError, text: str) -> SettingsError:
    """The parser's own words, with the line where it began to read and the one where it stopped."""
    lines, said = _LINE_BREAK.split(text), []
    for mark, words in (error.context_mark, error.context), (error.problem_mark, error.problem):
        if not (mark and words):
            continue
        line = _without_secrets(lines[mark.line], lines[: mark.line])
        if HIDDEN in line:
            # The parser quotes a value that it takes for an alias or a tag.
            words = re.sub(r"'[\w!-]{2,}'", HIDDEN, words)
        visible = "".join(
            c if c.isprintable() else ascii(c)[1:-1] for c in line[:_LONGEST_SHOWN_LINE]
        )
        shown = f"'{visible}'" if mark.index < len(text) else "the end of the file"
        said.append(f"  line {mark.line + 1}, column {mark.column + 1}: {words}, at {shown}")
    return SettingsError(f"{path}: not valid YAML.", *said)


def _without_secrets(line: str, above: list[str]) -> str:
    """The line up to where a secret could begin. A line without a key may continue one above."""
    if not _KEY.match(line) and any(_SECRET_KEY.search(each.partition("#")[0]) for each in above):
        return HIDDEN
    line = hide_secrets(line)
    ends = [found.end() for found in (_SECRET_KEY.search(line), re.search("://", line)) if found]
    return line[: min(ends)] + HIDDEN if ends else line


def _json_object(pairs: list[tuple[str, Any]], place: Place) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise place.mistake(f"the key {key!r} is repeated. Keep one.")
        data[key] = value
    return data


class _YamlReader:
    def __init__(self, source: str, text: str) -> None:
        self._source = source
        self._text = text
        self._lines: dict[Keys, int] = {}
        self._cost = 0

    def read(self) -> Document:
        loader: Any = yaml.SafeLoader(self._text)
        try:
            loader.check_node()
            nodes = [node for node in iter(loader.get_node, None) if node.tag != _NULL]
        except (OverflowError, ValueError):  # As for the escape \U99999999.
            problem, mark = "found a number that is out of range", loader.get_mark()
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark) from None
        if len(nodes) > 1:
            raise self._place_of(nodes[1]).mistake("a second document. Remove the --- above it.")
        data = self._value(nodes[0], ()) if nodes else None
        return Document(data, Place(self._source, lines=self._lines))

    def _value(self, node: yaml.Node, keys: Keys) -> Any:
        self._cost += _COST_OF_A_VALUE + len(node.value)
        if self._cost > _MAX_COST:
            raise Place(self._source).mistake(
                "is over the limit of about 100,000 values or 4 MiB, with its aliases expanded."
            )
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._note_line((*keys, index), item)
                if isinstance(item, yaml.ScalarNode):
                    self._refuse_run_on(item)
                    self._note_line((*keys, fold(item.value)), item)
            return [self._value(item, (*keys, index)) for index, item in enumerate(node.value)]
        return None if node.tag == _NULL else node.value

    def _refuse_run_on(self, item: yaml.ScalarNode) -> None:
        """YAML reads a list item that is indented too far as the rest of the item above it."""
        written = self._text[item.start_mark.index : item.end_mark.index]
        if item.style is None and (found := re.search(r"\n *- ", written)):
            line = item.start_mark.line + 1 + written.count("\n", 0, found.end())
            problem = "this item continues the one above it. Give both the same indentation."
            raise Place(f"{self._source}, line {line}").mistake(problem)

    def _mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        data: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._place_of(key).mistake("a key must be a name. Quote text in braces.")
            if key.tag == _MERGE:
                merged |= self._merged(value, keys)
            elif key.value in data:
                raise self._place_of(key).mistake(f"the key {key.value!r} is repeated. Keep one.")
            else:
                self._note_line((*keys, fold(key.value)), key)
                data[key.value] = self._value(value, (*keys, fold(key.value)))
        return merged | data

    def _merged(self, node: yaml.Node, keys: Keys) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(source, yaml.MappingNode):
                raise self._place_of(source).mistake("only a mapping can be merged with <<.")
            merged = self._value(source, keys) | merged
        return merged

    def _note_line(self, keys: Keys, node: yaml.Node) -> None:
        self._lines[keys] = line = node.start_mark.line + 1
        # Tables may be written as a list, yet their mistakes are reported by name.
        self._lines.setdefault(tuple(key for key in keys if isinstance(key, str)), line)

    def _place_of(self, node: yaml.Node) -> Place:
        return Place(f"{self._source}, line {node.start_mark.line + 1}")
