import numpy as np
import pytest

from hpc_lcc.timing.queues import quorum, serve_in_turn, share_cores

INF = np.inf


def test_one_server_takes_arrivals_in_turn():
    arrivals = np.array([[5.0, 0.0, 0.5, INF], [0.0, 0.0, 9.0, 1.0]])
    done = serve_in_turn(arrivals, np.array([1.0, 1.0, 3.0, 1.0]))
    assert done[0].tolist() == [6, 1, 4, INF]
    assert sorted(done[1]) == [1, 2, 3, 12]


def in_small_steps(starts, work, cores, master_busy, step=1e-3):
    left, ends = np.full(len(starts), work), np.full(len(starts), INF)
    for now in np.arange(0, 9, step):
        running = (starts <= now) & (left > 0)
        left[running] -= step * min(1, (cores - (now < master_busy)) / max(running.sum(), 1))
        ends[running & (left <= 0)] = now + step
    return ends


@pytest.mark.parametrize("cores", [1, 2, 5])
def test_shared_cores_agree_with_small_time_steps(cores):
    starts = np.random.default_rng(cores).uniform(0, 2, (2, 6))
    starts[0, 2], starts[1, :3] = INF, 0.25
    ends = share_cores(starts, np.full(6, 0.8), cores, master_busy=1.0)
    for row, found in zip(starts, ends, strict=True):
        assert found == pytest.approx(in_small_steps(row, 0.8, cores, 1.0), abs=0.02)


def test_a_round_waits_for_its_slowest_group():
    times = np.array([[1.0, 9.0, 4.0, 3.0, 2.0, 8.0, 7.0], [INF, INF, 1.0, 1.0, 1.0, 1.0, 1.0]])
    assert quorum([(range(1, 8), 3)])(times).tolist() == [3, 1]
    assert quorum([((1, 2), 1), ((3, 4), 1), ((5, 6, 7), 2)])(times).tolist() == [7, INF]
