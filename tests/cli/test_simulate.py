import json

import pytest

JOB = "simulate matvec 100000x64:int8 64:int8"


def test_ten_thousand_workers_wait_as_order_statistics_say(hpc_lcc):
    line = f"{JOB} --workers 10000 --blocks 9000 --delay shifted-exp:0.1:0.5 --trials 100 --json"
    answer = json.loads(hpc_lcc(line).stdout)
    assert answer["mean_wait_seconds"] == pytest.approx(
        0.1 + 0.5 * sum(1 / i for i in range(1001, 10001)), rel=0.005
    )
    assert (answer["threshold"], answer["timing"], answer["cores"]) == (9000, "simulated", "each")
    assert answer["mean_wait_seconds"] < answer["quantiles"]["0.5"] < answer["quantiles"]["0.99"]


def test_a_seed_repeats_and_speculation_helps(hpc_lcc):
    def wait(options):
        line = f"{JOB} --workers 8 --delay pareto:1:2 --trials 200 --json {options}"
        return json.loads(hpc_lcc(line).stdout)["mean_wait_seconds"]

    assert wait("--seed 3") == wait("--seed 3 --code mds --resident") != wait("--seed 4")
    assert wait("--code auto") < wait("--code speculative") < wait("--code uncoded")


def test_the_table_says_what_it_leaves_out(hpc_lcc):
    table = hpc_lcc(f"{JOB} --workers 8 --code uncoded --delay fail:0.1 --cores 3 --trials 50").stdout
    assert all(words in table for words in ("simulated", "10 ranks share 3 cores", "never finish"))


@pytest.mark.parametrize(
    "options", ["--delay normal:1", "--trials 0", "--cores 0", "--code speculative --colluders 1"]
)
def test_bad_input_is_status_2(hpc_lcc, options):
    ended = hpc_lcc(f"{JOB} --workers 8 {options}")
    assert (ended.status, ended.stdout, ended.stderr.count("\n")) == (2, "", 1)
