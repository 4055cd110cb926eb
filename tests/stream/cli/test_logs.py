"""`fit-prior` and `evaluate`."""

import csv
import gzip
import json
import tomllib

import numpy as np
import pytest

from priorflow.stream.cli import main

LOG = "arm,r,p\na,1,0.5\na,0,0.5\nb,yes,0.25\n007,no,0.25\n"
COLUMNS = ("--arm", "arm", "--reward", "r", "--propensity", "p")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, file, *arguments):
        if isinstance(file, str | bytes):
            (tmp_path / "in").write_bytes(file.encode() if isinstance(file, str) else file)
            file = "in"
        return main([command, str(file), *arguments]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "successes", "trials", "alpha", "beta"),
    [
        ("upworthy_arms.csv", "clicks", "impressions", 2.07456, 129.672),
        ("rat-tumors.csv", "y", "K", 2.34161, 14.1148),
    ],
)
def test_public_data_has_its_known_prior(run, public_data, name, successes, trials, alpha, beta):
    call = "fit-prior", public_data / name, "--successes", successes, "--trials", trials
    status, out, err = run(*call, "--json")
    assert (status, err) == (0, "")
    assert json.loads(out) == pytest.approx({"alpha": alpha, "beta": beta}, rel=5e-6)
    assert tomllib.loads(run(*call)[1]) == {"prior": [alpha, beta]}


def test_a_capped_prior_and_a_bad_row_are_reported(run):
    rows = "é;n\n10;100\n101;100\n10;100\n".encode("cp1252")
    options = "--successes", "é", "--trials", "n", "--encoding", "cp1252", "--json"
    status, out, err = run("fit-prior", rows, *options)
    assert (status, json.loads(out)) == (0, pytest.approx({"alpha": 20, "beta": 180}))
    assert '1 rejected; the first is line 3: field "é" is above field "n"' in err
    assert "capped at 200" in err


@pytest.mark.parametrize(
    ("rows", "status", "cause"),
    [
        ("s,n\n", 1, "no rows"),
        ("s,n\n0,0\n", 1, "no trials"),
        ("s,n\n0.1,10\n", 1, "whole number"),
        ('{"s": 1}\n', 1, '"n" is missing'),
        ("s,m\n1,2\n", 2, "no column 'n'"),
    ],
)
def test_a_file_with_nothing_to_fit_fails(run, rows, status, cause):
    found, out, err = run("fit-prior", rows, "--successes", "s", "--trials", "n")
    assert (found, out) == (status, "")
    assert cause in err


def test_a_public_log_has_its_known_value(run, public_data):
    options = "--arm", "item_id", "--reward", "click", "--propensity", "propensity_score", "--json"
    _, out, err = run("evaluate", public_data / "obd_bts_men.csv", *options, "--policy", "uniform")
    result = json.loads(out)
    low, high = result.pop("interval")
    known = {"ips": 0.00300863, "snips": 0.00318942, "effective_sample_size": 655.71}
    assert result == pytest.approx(known, rel=1e-5)
    assert 0 < low < 46 / 10_000 < high  # what the uniform policy did earn
    assert "effective sample is small" in err

    random = "evaluate", public_data / "obd_random_men.csv", *options, "--policy"
    assert run(*random, "uniform")[2] == ""
    result = json.loads(run(*random, "arm:5")[1])
    assert result["interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 313)])


@pytest.mark.parametrize(
    ("policy", "ips", "snips"),
    [("uniform", 1 / 2, 1 / 2), ("arm:b", 1, 1), ("arm:007", 0, 0), ("shares.json", 5 / 8, 5 / 8)],
)
def test_each_form_of_policy(run, tmp_path, policy, ips, snips):
    (tmp_path / "shares.json").write_text('{"a": 0.75, "b": 0.25, "unlogged": 0}', "utf-8-sig")
    result = json.loads(run("evaluate", LOG, *COLUMNS, "--policy", policy, "--json")[1])
    assert (result["ips"], result["snips"]) == pytest.approx((ips, snips))


def test_rows_with_no_true_propensity_take_no_part(run):
    bad = LOG + "c,1,0\nc,1,25\nc,maybe,0.5\n"
    status, out, err = run("evaluate", bad, *COLUMNS, "--policy", "uniform")
    assert (status, out) == run("evaluate", LOG, *COLUMNS, "--policy", "uniform")[:2]
    assert '3 rejected; the first is line 6: field "p"' in err


SHOWN = "id,arm,p\n7,a,0.5\n007,a,0.5\nx,b,0.25\ny,007,0.25\n"
JOINED = ("--arm", "arm", "--propensity", "p", "--rewards", "clicks", "--id", "id")


@pytest.mark.parametrize("policy", ["uniform", "arm:a"])
def test_rewards_from_another_file_count_once_for_each_id(run, tmp_path, policy):
    clicks = [7.0, "x", "x", 7, "stray", None]
    (tmp_path / "clicks").write_text("".join(json.dumps({"id": id}) + "\n" for id in clicks))
    status, out, err = run("evaluate", SHOWN + "x,a,0.5\n", *JOINED, "--policy", policy)
    assert (status, out) == (0, run("evaluate", LOG, *COLUMNS, "--policy", policy)[1])
    assert "1 repeated impressions and 1 stray rewards" in err
    assert 'clicks: 5 counted, 1 rejected; the first is line 6: field "id"' in err


@pytest.mark.parametrize("clicks", ["", "id\n", "id\nother\n"])
def test_a_log_with_no_reward_earns_nothing_and_says_so(run, tmp_path, clicks):
    (tmp_path / "clicks").write_text(clicks)
    status, out, err = run("evaluate", SHOWN, *JOINED, "--policy", "uniform", "--json")
    assert (status, json.loads(out)["ips"]) == (0, 0)
    assert "no impression's id is among the rewards" in err


@pytest.mark.parametrize(
    ("options", "clicks", "status", "cause"),
    [
        (JOINED[:-2], "id\n7\n", 2, "go together"),
        ((*COLUMNS, "--id", "id"), "", 2, "go together"),
        (JOINED, "click\n7\n", 2, "no column 'id'"),
        (JOINED, '{"click": 7}\n', 1, "clicks: most rows were rejected"),
    ],
)
def test_rewards_need_their_ids(run, tmp_path, options, clicks, status, cause):
    (tmp_path / "clicks").write_text(clicks)
    found, out, err = run("evaluate", SHOWN, *options, "--policy", "uniform")
    assert (found, out) == (status, "")
    assert cause in err


def test_a_misspelt_arm_is_pointed_out(run):
    rows = "arm,r,p\n" + "a,1,0.5\nb,0,0.5\n" * 200 + "B,0,0.5\n"
    assert '"B" is one of the policy' in run("evaluate", rows, *COLUMNS, "--policy", "uniform")[2]


def test_a_row_of_totals_is_no_item(run):
    rows, options = "s,n\n1,50\n20,60\n9,70\n", ("--successes", "s", "--trials", "n")
    _, out, err = run("fit-prior", rows + "30,180\n", *options)
    assert out == run("fit-prior", rows, *options)[1]
    assert "total" in err


def test_propensities_that_cannot_be_true_are_noticed(run):
    rows = "arm,r,p\n" + "a,1,0.1\nb,0,0.1\n" * 200
    assert "weights average 5" in run("evaluate", rows, *COLUMNS, "--policy", "uniform")[2]


@pytest.mark.parametrize(
    ("policy", "shares", "cause"),
    [
        ("arm:7", "", "never shows"),
        ("unifrom", "", "uniform, arm:NAME"),
        ("shares.json", '{"a": 0.5}', "sum to 0.5"),
        ("shares.json", '{"a": 2, "b": -1}', "must hold shares"),
        ("shares.json", "[", "must hold shares"),
    ],
)
def test_a_bad_policy_is_a_wrong_call(run, tmp_path, policy, shares, cause):
    (tmp_path / "shares.json").write_text(shares)
    status, out, err = run("evaluate", LOG, *COLUMNS, "--policy", policy)
    assert (status, out) == (2, "")
    assert cause in err


SALES = "arm,revenue,p\na,30.5,0.5\na,0,0.5\nb,1,0.25\n007,0,0.25\n"
LOGGED = ("--arm", "arm", "--propensity", "p", "--json", "--policy")


@pytest.mark.parametrize(
    ("policy", "mean"), [("arm:a", 15.25), ("arm:007", 0), ("uniform", 65 / 12)]
)
def test_a_policy_is_judged_by_amounts(run, policy, mean):
    status, out, err = run("evaluate", SALES + "a,-3,0.5\n", "--amount", "revenue", *LOGGED, policy)
    result = json.loads(out)
    assert (status, result["ips"], result["snips"]) == pytest.approx((0, mean, mean))
    assert 0 <= result["interval"][0] <= mean < result["interval"][1] <= 30.5
    assert '1 rejected; the first is line 6: field "revenue"' in err


def test_amounts_may_be_in_the_file_of_rewards(run, tmp_path):
    options = "--amount", "revenue", *LOGGED, "uniform"
    joined = "evaluate", SHOWN, "--rewards", "sales", "--id", "id", *options
    (tmp_path / "sales").write_text("id,revenue\nx,1\nstray,9\n7,30.5\n7,99\n")
    assert run(*joined)[:2] == run("evaluate", SALES, *options)[:2]
    (tmp_path / "sales").write_text("id,revenue\n")
    status, out, err = run(*joined)
    assert (status, json.loads(out)["ips"]) == (0, 0)
    assert "every amount is 0" in err


@pytest.mark.parametrize("cells", [["0"] * 99 + ["29.99"], ["5", "7"], ["0", "0", "$12"], "011112"])
def test_amounts_are_not_taken_for_rewards(run, cells):
    rows = "arm,p,revenue\n" + "".join(f"a,1,{cell}\n" for cell in cells)
    status, out, err = run("evaluate", rows, "--reward", "revenue", *LOGGED, "uniform")
    assert (status, out) == (2, "")
    assert "--amount revenue" in err


def test_a_stray_number_among_rewards_is_left_out(run):
    rows, options = "arm,r,p\n" + "a,1,1\na,0,1\n" * 50, (*COLUMNS, "--policy", "uniform")
    status, out, err = run("evaluate", rows + "a,2,1\n", *options)
    assert (status, out) == run("evaluate", rows, *options)[:2]
    assert "in 1 of the rows" in err


@pytest.mark.parametrize("options", [(), ("--reward", "revenue", "--amount", "revenue")])
def test_one_kind_of_reward_is_needed(run, options):
    status, out, err = run("evaluate", SALES, *options, *LOGGED, "uniform")
    assert (status, out) == (2, "")
    assert "--amount COL" in err


def test_a_public_test_of_mails_earns_what_numpy_says(run, public_data):
    with gzip.open(public_data / "hillstrom_emails.csv.gz", "rt") as file:
        rows = [(row["treatment"], row["spend"]) for row in csv.DictReader(file)]
    log = "arm,revenue,p\n" + "".join(f"{arm},{spend},{1 / 3}\n" for arm, spend in rows)
    arms, spend = np.array(rows)[:, 0], np.array(rows)[:, 1].astype(float)
    for arm in set(arms):
        status, out, err = run("evaluate", log, "--amount", "revenue", *LOGGED, f"arm:{arm}")
        result, own = json.loads(out), spend[arms == arm]
        assert (status, err) == (0, "")
        assert result["ips"] == pytest.approx(3 * own.sum() / len(spend))
        assert result["snips"] == pytest.approx(own.mean())
        normal = own.mean() + np.array([-1.96, 1.96]) * own.std() / np.sqrt(len(own))
        assert result["interval"] == pytest.approx(normal, rel=0.06)
    status, out, err = run("evaluate", log, "--reward", "revenue", *LOGGED, "uniform")
    assert (status, out) == (2, "")
    assert "--amount revenue" in err
