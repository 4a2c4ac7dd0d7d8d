"""A column of addresses is converted at once, to what each address gives alone."""

import json
import random

import pyarrow as pa

from flight_server.core.addresses import address
from flight_server.index.documents.leaves import convert_leaves
from flight_server.index.kinds import Kind
from flight_server.index.mapping import Field

ODD = ["", "1.2.3", "01.2.3.4", "1.2.3.256", "1.2.3.4\n", '1.2.3.4""5.6.7.8', "::ffff:1.2.3.4", "::1", "é"]


def test_one_odd_address_among_plain_ones():
    rng, field = random.Random(3), Field("a", Kind.IP, "ip")
    for _ in range(300):
        texts = [".".join(str(rng.randrange(256)) for _ in range(4)) for _ in range(6)]
        if rng.random() < 0.7:
            texts[rng.randrange(6)] = rng.choice(ODD)
        cells = pa.array([json.dumps(text, ensure_ascii=False) for text in texts])
        assert convert_leaves(field, cells[1:5]).to_pylist() == [*map(address, texts[1:5])]
