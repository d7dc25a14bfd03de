"""Sequential recommendation: the format `interactions`, the preset `sasrec`, and top-k answers."""

import shutil

import numpy as np
import pytest

from support.files import bits, example, final_weights, history, real_data, step_file
from support.harness import patched, tiny_spec
from support.interactions import ITEMS, SMALL, rows_of, spec_for, walks


def recommend(daemon, job, histories, **options):
    body = {"histories": histories, "checkpoint": "latest"} | options
    return daemon.post(daemon.path(job, "predict"), body).expect(200)["predictions"]


def test_the_last_item_is_ranked_among_those_not_seen(shared_daemon):
    daemon, histories = shared_daemon, walks()
    spec = spec_for(daemon, rows_of(histories), steps=200) | {
        "metrics": [{"type": "hit_rate", "k": 1}, "ndcg"]
    }
    data = daemon.dry_run(spec)["plan"]["data"]["train"]
    assert data["columns"] == {"user": "who", "item": "what", "time": "when"}
    assert (data["users"], data["items"]) == (60, ITEMS)

    job = daemon.run(spec)
    answers = recommend(daemon, job, [items[:-1] for items in histories.values()], k=ITEMS)
    ranks = []
    for items, answer in zip(histories.values(), answers, strict=True):
        assert set(answer["items"]) == {f"i{i}" for i in range(ITEMS)} - set(items[:-1])
        assert answer["scores"] == sorted(answer["scores"], reverse=True)
        assert sum(answer["scores"]) == pytest.approx(1)
        ranks.append(1 + answer["items"].index(items[-1]))
    val = job["metrics"]["val"]
    assert val["examples"] == 60
    assert val["hit_rate"] == pytest.approx(np.mean(np.array(ranks) == 1))
    assert val["ndcg"] == pytest.approx(
        np.mean([(rank <= 10) / np.log2(1 + rank) for rank in ranks])
    )
    assert val["hit_rate"] > 0.6

    assert recommend(daemon, job, [["i3", "new", "i4"]]) == recommend(daemon, job, [["i3", "i4"]])
    for bad, param in (["i1"], "histories[0]"), ([["i1"], [None]], "histories[1][0]"):
        assert (
            daemon.post(daemon.path(job, "predict"), {"histories": bad}).error(422)["param"]
            == param
        )


def test_the_last_item_is_not_trained_on(shared_daemon):
    daemon, histories = shared_daemon, walks()
    # The first user names every item, so that both tables number them alike.
    everything = [{"when": 0, "who": "all", "what": f"i{i}"} for i in range(ITEMS)]
    other = {user: [*items[:-1], "i0"] for user, items in histories.items()}
    jobs = [
        daemon.run(spec_for(daemon, everything + rows_of(each), f"{i}.csv"))
        for i, each in enumerate((histories, other))
    ]
    assert bits(final_weights(daemon, jobs[0])) == bits(final_weights(daemon, jobs[1]))
    assert jobs[0]["metrics"]["val"] != jobs[1]["metrics"]["val"]


def test_threads_and_resuming_change_no_bit(start_daemon):
    daemon = start_daemon(threads=3)
    spec = spec_for(daemon, rows_of(walks()))
    first = daemon.run(spec)
    folder = daemon.runs_root / "resumed" / "checkpoints"
    folder.mkdir(parents=True)
    shutil.copy(daemon.model_dir(first) / "checkpoints" / step_file(15), folder)
    for again in (
        spec | {"threads": 1},
        first["spec"],
        spec | {"model_dir": "resumed", "if_exists": "resume"},
    ):
        assert bits(final_weights(daemon, daemon.run(again))) == bits(final_weights(daemon, first))
    continuous = daemon.run({"mode": "continuous_eval", "model_dir": first["model_dir"]})
    assert history(daemon, continuous) == [row for row in history(daemon, first) if row[1] == "val"]
    own = daemon.run(
        {
            "mode": "eval",
            "model_dir": first["model_dir"],
            "data": {"eval": first["spec"]["data"]["train"]},
        }
    )
    assert own["metrics"]["val"] == first["metrics"]["val"]


def test_a_stage_deepens_the_stack_by_copying(shared_daemon):
    daemon = shared_daemon
    spec = patched(spec_for(daemon, rows_of(walks())), {"model": {"depth": 2}, "trainer": None})
    grown = {
        "train_steps": 1,
        "model": {"depth": 5},
        "deepen": "blocks",
        "optimizer": {"learning_rate": 0},
    }
    before = final_weights(daemon, daemon.run(spec | {"stages": [{"train_steps": 5}]}))
    after = final_weights(daemon, daemon.run(spec | {"stages": [{"train_steps": 5}, grown]}))
    assert any(name.startswith("blocks/4/") for name in after)
    for name, value in after.items():
        parts = name.split("/")
        if parts[0] == "blocks":
            parts[1] = str(int(parts[1]) % 2)
        assert np.array_equal(value, before["/".join(parts)]), name

    for patch in {"deepen": "block"}, {"model": {"depth": 2}}, {"model": {"mlp_width": 7}}:
        error = daemon.refuse(spec | {"stages": [{"train_steps": 5}, patched(grown, patch)]})
        assert error["param"] == "stages[1].deepen"


@pytest.mark.parametrize(
    ("rows", "source", "param"),
    [
        (rows_of(walks()), {"user": "whom"}, "data.train.user"),
        (rows_of(walks()), {"user": "when", "item": "who", "time": "what"}, "data.train.time"),
        (rows_of({"a": ["x", "y"], "b": ["z"]}), {}, "data.train.user"),
        (rows_of({"a": ["x"] * 5}), {}, "data.train.item"),
    ],
)
def test_what_cannot_work_is_named(shared_daemon, rows, source, param):
    assert (
        shared_daemon.refuse(spec_for(shared_daemon, rows, "bad.csv", **source))["param"] == param
    )


def test_a_repeat_counts_towards_the_limit_on_layers(shared_daemon):
    stack = {"type": "repeat", "count": 100, "layers": [{"type": "relu"}]}
    spec = tiny_spec(
        model={"layers": [stack, {"type": "dense", "units": 3}]}, trainer={"train_steps": None}
    )
    assert shared_daemon.refuse(spec | {"stages": [{"train_steps": 1}] * 60})["param"] == "stages"


@pytest.mark.slow
def test_the_example_starts_to_learn(start_daemon):
    daemon = start_daemon(data_roots=[real_data("movielens")])
    val = daemon.run(patched(example("sasrec"), {"trainer": {"train_epochs": 2}}))["metrics"]["val"]
    assert val["examples"] == 610
    assert val["loss"] < np.log(9724) - 0.5


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_example_on_movielens(start_daemon):
    daemon = start_daemon(data_roots=[real_data("movielens")])
    jobs = [
        daemon.run(example("sasrec") | {"seed": seed, "model_dir": f"{seed}"}, timeout=600)
        for seed in range(3)
    ]
    rates = [job["metrics"]["val"]["hit_rate"] for job in jobs]
    print(rates, [round(job["finished_at"] - job["started_at"]) for job in jobs])
    assert np.mean(rates) >= 0.085


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("user,item,sentiment", ("user", "item", None)),
        ("user_id,candidate_id,score", ("user_id", "candidate_id", None)),
        ("user_id,item_id,item_attr", ("user_id", "item_id", None)),
        ("id,userId,movieId", ("userId", "movieId", None)),
        ("user,id,reviewDate", ("user", "id", "reviewDate")),
        ("id,song,created_at", ("id", "song", "created_at")),
        ("who,what,unixtime", ("who", "what", "unixtime")),
    ],
)
def test_columns_are_chosen_by_the_words_in_their_names(shared_daemon, header, columns):
    lines = [header, *(f"{a},{b},{a + b}" for a in range(5) for b in range(5))]
    source = {"path": shared_daemon.upload("names.csv", "\n".join(lines))}
    spec = {"data": {"train": source}, "model": SMALL, "trainer": {"train_steps": 1}}
    chosen = shared_daemon.dry_run(spec)["plan"]["data"]["train"]["columns"]
    assert (chosen["user"], chosen["item"], chosen["time"]) == columns


def test_an_evaluation_file_is_read_as_the_training_file_is(shared_daemon):
    spec = spec_for(shared_daemon, rows_of(walks()))
    same_file = {"eval": {"path": spec["data"]["train"]["path"]}}
    job = shared_daemon.run(spec)
    later = shared_daemon.run({"mode": "eval", "model_dir": job["model_dir"], "data": same_file})
    assert later["metrics"]["val"] == pytest.approx(job["metrics"]["val"])
