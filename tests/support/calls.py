"""The calls that each copy of a plugin gets: as the docs list them, and as it recorded them."""

import itertools
import re
from collections import defaultdict

from commands import ROOT


def in_the_docs(name):
    table = (ROOT / "docs/builder.md").read_text("utf-8").split("\n\n| Object")[1].split("\n\n")[0]
    cells = (row.split("|")[2 if name == "V3" else 3] for row in table.splitlines()[2:])
    return [calls for cell in cells if (calls := re.findall(r"`(\w+)`", cell))]


def by_object(recorded):
    calls = defaultdict(list)
    for number, method in (word.split(":") for word in recorded.split()):
        if method != "destroy":
            calls[number].append(method)
    return [[method for method, _ in itertools.groupby(own)] for own in calls.values()]
