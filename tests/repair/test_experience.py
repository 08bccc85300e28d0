import pickle

from repairrl.evidence.experience import Experience


def test_runs_of_one_episode_count_each_step_once():
    whole, pieces = Experience(str), Experience(str)
    whole.add(0, [5, 6, 7, 6, 7, 6])
    pieces.add(0, [5])
    pieces.add(0, [5, 6, 7], known=1)
    pieces.add(1, [6, 7, 6, 7, 6], known=2)
    expected = {(None, None, 5): 1, (None, 5, 6): 1, (5, 6, 7): 1, (6, 7, 6): 2, (7, 6, 7): 1}
    assert whole.periods == pieces.periods == [expected]


def test_memory_is_bounded_and_the_steps_before_the_first_fault_stay_apart():
    experience = Experience(str)
    experience.add(0, [-1, -2])
    for run in range(200):
        experience.mark()
        experience.add(0, range(1000 * run, 1000 * run + 1000))
    assert experience.periods[0] == {(None, None, -1): 1, (None, -1, -2): 1}
    assert len(pickle.dumps(experience)) < 1_000_000
    assert pickle.loads(pickle.dumps(experience)).periods == experience.periods
