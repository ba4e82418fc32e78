"""Reads YAML so that a value means what the same text means as a flag."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from ..configuration.errors import InvalidInputError


class _TextLoader(yaml.SafeLoader):
    """YAML 1.1 would turn `no` into False, `010` into 8 and `1.10` into 1.1. Only null and integers convert."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<")
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} is repeated")
        return node


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"(0|-?[1-9][0-9]{0,17})\Z"), list("-0123456789"))


def read_yaml(path: Path) -> dict[str, object]:
    try:
        values = yaml.load(path.expanduser().read_bytes(), _TextLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInputError(f"{path}: {error}") from None
    if not isinstance(values, dict):
        raise InvalidInputError(f"{path}: it must hold lines such as `learning_rate: 2e-5`")
    return values
