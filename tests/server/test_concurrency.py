from tests.server.load import Load


def test_64_clients_each_get_their_own_answers(server, library, test_digits):
    load = Load(server, library["mnist"], test_digits[0])
    outcomes = load.run(64, lambda so_far: so_far.total() < 3000)
    assert set(outcomes) == {"right", "refused"}
