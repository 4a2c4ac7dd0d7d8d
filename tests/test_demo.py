"""The demo's port. `test_install.py` runs the whole demo."""

import socket

import pytest

from flight_server.demo.process import LOOPBACK, LaunchError, free_port
from flight_server.demo.run import choose_port


def test_the_usual_port_is_taken_only_if_it_is_free_and_no_other_is_asked_for():
    usual, other = free_port(), free_port()
    assert choose_port(None, usual) == usual
    assert choose_port(other, usual) == other
    assert choose_port(0, usual) not in (0, usual)
    with socket.create_server((LOOPBACK, usual)):
        assert choose_port(None, usual) != usual
        with pytest.raises(LaunchError, match=f"port {usual}.*another --port"):
            choose_port(usual, other)
