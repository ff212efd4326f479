"""A job is woken by what it read, and by nothing else."""

from caph import wake


def letters(word):
    return frozenset(word)


def reader(read):
    """Does `read` as a job, and returns the list to which each waking of that job adds."""
    wakings = []
    token = wake.current.set(wake.Job(lambda: wakings.append(True)))
    try:
        read()
    finally:
        wake.current.reset(token)
    return wakings


def test_an_entry_is_filed_under_each_value_of_a_set():
    store = wake.Store()
    store.put(1, "ab")
    assert store.select(letters, "b") == ["ab"]
    store.put(2, "bc")
    store.put(1, "a")
    assert [store.select(letters, letter) for letter in "abcd"] == [["a"], ["bc"], ["bc"], []]
    store.drop(2)
    assert [store.has(letters, letter) for letter in "abc"] == [True, False, False]


def test_only_the_readers_of_what_changed_are_woken():
    store = wake.Store()
    store.put(1, "ab")
    of_b, of_c, of_d = (reader(lambda letter=letter: store.has(letters, letter)) for letter in "bcd")
    of_another_key = reader(lambda: store.get(2))
    store.put(1, "ab")
    assert not of_b
    store.put(1, "ac")
    assert [bool(wakings) for wakings in (of_b, of_c, of_d, of_another_key)] == [True, True, False, False]
