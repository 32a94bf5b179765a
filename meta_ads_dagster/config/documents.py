"""Reads the settings' files: YAML and JSON into plain data that remembers its lines, and `.env`.

Every YAML scalar stays text, and the models convert it. Left to YAML, the account id `0123` would
be 83 and the time `6:30` would be 390.
"""

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from dotenv.parser import parse_stream

from meta_ads_dagster.config.errors import (
    HIDDEN,
    Keys,
    Mistakes,
    Place,
    SettingsError,
    hide_secrets,
    suggest,
)
from meta_ads_dagster.config.variables import (
    ENV_FILE,
    MAX_FILE_BYTES,
    NAMED_VARIABLE,
    PREFIX,
    VARIABLES,
)

# Aliases can make a small file huge. Each value counts as its characters plus a fixed cost.
_MAX_COST = 4 * MAX_FILE_BYTES
_COST_OF_A_VALUE = 40
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_LINE_BREAK = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
# No secret belongs in these files, but one may be there by mistake, after such a key or in a URL.
_BEFORE_A_SECRET = re.compile(
    r"(secret|password|token|webhook|credential|connection_string|sas|key)\w*\W|://(?=.*[@?])",
    re.IGNORECASE,
)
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
    """YAML and JSON allow the same encodings: UTF-8, UTF-16 and UTF-32."""
    return content.decode(json.detect_encoding(content))


def _syntax_error(path: Path, error: yaml.MarkedYAMLError, text: str) -> SettingsError:
    """The parser's own words, with the line where it began to read and the one where it stopped."""
    lines, said = _LINE_BREAK.split(text), []
    for mark, words in (error.context_mark, error.context), (error.problem_mark, error.problem):
        if not (mark and words):
            continue
        line = hide_secrets(lines[mark.line])
        if found := _BEFORE_A_SECRET.search(line):
            # The parser quotes a value that it takes for an alias.
            line, words = line[: found.end()] + HIDDEN, re.sub(r"'[\w-]{2,}'", HIDDEN, words)
        shown = (
            repr(line[:_LONGEST_SHOWN_LINE]) if mark.index < len(text) else "the end of the file"
        )
        said.append(f"  line {mark.line + 1}, column {mark.column + 1}: {words}, at {shown}")
    return SettingsError(f"{path}: not valid YAML.", *said)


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
        nodes = [n for n in yaml.compose_all(self._text, yaml.SafeLoader) if n.tag != _NULL]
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


def check_env_file() -> None:
    """Raise `SettingsError` if `./.env` cannot be read, or has a line that would lose a setting."""
    # Some people call their virtual environment .env.
    if ENV_FILE.exists() and not ENV_FILE.is_dir():
        _check_env_lines(_env_text())


def _env_text() -> str:
    content = read_file(ENV_FILE)
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise Place(str(ENV_FILE)).mistake("is not UTF-8 text. Save it as UTF-8.")


def _check_env_lines(text: str) -> None:
    """Lines that belong to other programs are not checked."""
    mistakes = Mistakes()
    follows_ours = False
    for key, value, (statement, first_line), unreadable in parse_stream(io.StringIO(text)):
        blank_lines = statement[: -len(statement.lstrip()) or None].count("\n")
        place = Place(f"{ENV_FILE}, line {first_line + blank_lines}")
        ours = (key or "").upper().startswith(PREFIX)
        # A bare word below one of ours is the rest of a value that was wrapped.
        wrapped = follows_ours and not ours and (unreadable or (key and value is None))
        if wrapped or (unreadable and PREFIX in statement.upper()):
            hint = "Write NAME=value on one line, with the whole value in quotes or none of it."
            mistakes.add(place.mistake(f"cannot be read. {hint}"))
        elif (
            key and ours and not (key.upper() in VARIABLES or NAMED_VARIABLE.fullmatch(key.upper()))
        ):
            # Without an equals sign, the key runs on into the value.
            name = key.partition(":")[0]
            hint = suggest(key, VARIABLES) if name == key else "Write NAME=value."
            mistakes.add(place.mistake(f"{name} is not a setting. {hint}"))
        follows_ours = ours
    mistakes.raise_any()
