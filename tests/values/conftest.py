import pytest

from tests.support.indexes import unique_name


@pytest.fixture
def data_stream(node):
    name = unique_name("stream")
    template = {"settings": {"number_of_replicas": 0}, "mappings": {"properties": {"n": {"type": "long"}}}}
    node.call(
        "PUT", f"/_index_template/{name}", {"index_patterns": [name], "data_stream": {}, "template": template}
    )
    node.call("PUT", f"/_data_stream/{name}")
    yield name
    node.call("DELETE", f"/_data_stream/{name}")
    node.call("DELETE", f"/_index_template/{name}")
