"""What a frame gives, and what it asks of the server."""

import json
from collections import Counter


def rows(frame):
    return Counter(repr(tuple(row)) for row in frame.collect())


def requests(frame):
    """The requests that `explain` shows."""
    plan = frame._jdf.queryExecution().sparkPlan().toString()
    return [json.JSONDecoder().raw_decode("{" + rest)[0] for rest in plan.split("Shardflight {")[1:]]


def request(frame):
    [only] = requests(frame)
    return only
