"""Which variables of a running function are never read again."""

import weakref

from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.variables import dead_variables


class Big:
    pass


def dead():
    found = dead_variables(UserFiles(), lambda value: isinstance(value, Big))
    return {variable.name for _, variable in found}


def test_only_a_sole_reference_that_nothing_mentions_again_is_dead():
    unread, later, in_loop, enclosed, shared = Big(), Big(), Big(), Big(), Big()  # noqa: F841
    holder = [shared]

    def reader():
        return enclosed

    for _ in range(2):
        assert in_loop
        for _ in range(2):
            assert dead() == {"unread"}
    assert later
    assert holder
    assert reader()


def test_looking_keeps_nothing_alive():
    unread, value = Big(), Big()  # noqa: F841
    watcher = weakref.ref(value)
    assert dead() == {"unread"}
    del value
    assert watcher() is None


def test_a_function_that_reflects_has_none():
    unread = Big()
    assert dead() == set()
    assert "unread" in locals()
