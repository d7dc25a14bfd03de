"""What the format `interactions` guesses or leaves out, and says so; and items at predict."""

from collections import Counter

import numpy as np
import pytest

from support.files import bits, final_weights, step_file
from support.harness import patched
from support.older_models import with_fitted

SMALL = {"preset": "sasrec", "width": 8, "depth": 1, "heads": 1}
START = 1_700_000_000
CELLS = {
    "u": lambda user, at: f"u{user}",
    "i": lambda user, at: f"i{(user * user + at) % 30}",
    "t": lambda user, at: START + at,
    "n": lambda user, at: (user + 3 * at) % 5,
    "w": lambda user, at: ("view", "cart", "buy")[at % 3],
}


def log_of(header, kinds="uit", delimiter=","):
    """20 users with 6 rows each; `kinds` has a key of CELLS for each column."""
    rows = [[CELLS[kind](user, at) for kind in kinds] for user in range(20) for at in range(6)]
    return "".join(f"{line}\n" for line in header.splitlines()) + "".join(
        delimiter.join(map(str, row)) + "\n" for row in rows
    )


def spec_for(daemon, text, name="log.csv", **source):
    source |= {"path": daemon.upload(name, text), "length": 4}
    trainer = {"train_steps": 4, "eval_every_steps": 2}
    return {"data": {"train": source}, "model": SMALL, "trainer": trainer}


def answer_for(daemon, job, histories, **options):
    return daemon.post(daemon.path(job, "predict"), {"histories": histories} | options).expect(200)


@pytest.mark.parametrize(
    ("header", "kinds"),
    [
        ("event_time,event_type,product_id,user_id", "twiu"),
        ("user_id,video_id,watch_time,timestamp", "uint"),
        ("user_age,item_category,user_id,item_id,ts", "nwuit"),
        ("rating,user_id,movie_id,timestamp", "nuit"),
        ("order_date,price,customer_id,article_id", "tnui"),
        ("InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID", "nintu"),
        ("overall,reviewerName,reviewerID,asin,reviewTime,unixReviewTime", "nwuiwt"),
        ("timestamp,visitorid,event,itemid,transactionid", "tuwin"),
        ("release_date,title,movieId,userId,rated_at", "nwiut"),
        ("order_item_id,session_id,member,SKU,created_at,updated_at", "nnuitn"),
        ("item_count,num_users,item_id:token,user_id:token,timestamp:float", "nniut"),
        ("id_product,id_customer,date,time", "iuwt"),
        ("user,item,session_time", "uit"),
        ("username,artist,track_name,played_at", "uwit"),
    ],
)
def test_usual_names_are_understood_without_a_warning(shared_daemon, header, kinds):
    plan = shared_daemon.dry_run(spec_for(shared_daemon, log_of(header, kinds)))["plan"]
    wanted = {role: header.split(",")[kinds.index(role[0])] for role in ("user", "item", "time")}
    assert (plan["data"]["train"]["columns"], plan["warnings"]) == (wanted, [])


@pytest.mark.parametrize(
    ("header", "kinds", "words"),
    [
        ("rating,who,what,time", "nuit", '"who" for the user, "what" for the item; set `user`'),
        ("user,product_id,video_id,time", "uint", '"product_id" for the item; set `item`'),
        ("user,event_type,thing_id,time", "uwit", '"thing_id" for the item; set `item`'),
        ("user,item,watch_time", "uit", '"watch_time" for the time; set `time`'),
        ("user,item,watch_time", "uin", "no column of times was found"),
        ("user,content,tweet_id,time", "uiwt", '"content" for the item; set `item`'),
        ("user,item,birth_date", "uin", "no column of times was found"),
    ],
)
def test_a_guess_draws_a_warning(shared_daemon, header, kinds, words):
    spec = spec_for(shared_daemon, log_of(header, kinds))
    plan = shared_daemon.dry_run(spec)["plan"]
    (warning,) = plan["warnings"]
    assert words in warning
    columns = plan["data"]["train"]["columns"]
    assert (columns["time"] is None) == ("t" not in kinds)
    spec["data"]["train"] |= columns | {"time": header.split(",")[-1]}
    assert shared_daemon.dry_run(spec)["plan"]["warnings"] == []


def test_no_more_items_than_k_draws_a_warning(shared_daemon):
    spec = spec_for(shared_daemon, log_of("user,item,time", "unt"))
    (warning,) = shared_daemon.run(spec)["warnings"]
    assert '"item" has only 5 distinct items, and a metric counts the first 10' in warning
    for k, count in (4, 0), (5, 1):
        plan = shared_daemon.dry_run(spec | {"metrics": [{"type": "hit_rate", "k": k}]})["plan"]
        assert len(plan["warnings"]) == count


def test_rows_that_are_left_out_are_counted(shared_daemon):
    daemon, clean = shared_daemon, log_of("user,item,time")
    spec = spec_for(daemon, clean + f",i1,{START}\nu1,,{START}\nu2,,\n")
    later = clean + f"u1,new,{START}\nu1,newer,{START}\nu2,new,{START}\n"
    spec["data"]["eval"] = {"path": daemon.upload("later.csv", later)}
    missing, unknown, *_ = daemon.run(spec)["warnings"]
    assert missing.startswith("data.train: 3 of 123 rows are left out")
    assert "(user: 1, item: 2, time: 1)" in missing
    assert unknown.startswith("data.eval: 3 of 123 rows, of 2 of 20 users, are left out")
    assert 'one of 2 items that the model does not know, such as "new"' in unknown


def test_an_evaluation_file_has_the_models_columns_and_spellings(shared_daemon):
    daemon, text = shared_daemon, log_of("a,b,c,when", "iunt").replace("i", "")
    job = daemon.run(spec_for(daemon, text, user="b", item="a", time="when"))
    respelled = [line.replace(",", ".0,", 1) for line in text.splitlines()[1:]]
    source = {"path": daemon.upload("later.csv", "\n".join(["a,b,c,when", *respelled]))}
    later = daemon.run({"mode": "eval", "model_dir": job["model_dir"], "data": {"eval": source}})
    assert later["metrics"]["val"] == job["metrics"]["val"]


def test_a_file_without_a_header_gives_the_clean_files_model(shared_daemon):
    daemon, names = shared_daemon, ["user", "item", "rating", "time"]
    clean = daemon.run(spec_for(daemon, log_of(",".join(names), "uint")))
    bare = log_of("", "uint", "::")
    job = daemon.run(spec_for(daemon, bare, "ratings.dat", names=names, delimiter="::"))
    assert (bits(final_weights(daemon, job)), job["warnings"]) == (
        bits(final_weights(daemon, clean)),
        [],
    )
    source = {"path": daemon.upload("later.dat", bare)}
    later = daemon.run({"mode": "eval", "model_dir": job["model_dir"], "data": {"eval": source}})
    assert later["metrics"]["val"] == clean["metrics"]["val"]

    numbers = log_of("", "uint").replace("u", "").replace("i", "")
    warnings = daemon.dry_run(spec_for(daemon, numbers))["plan"]["warnings"]
    assert any("names" in each and "header" in each for each in warnings)


@pytest.mark.parametrize("spell", ["1700000000.{}".format, "1700000000{}00000000".format])
def test_fine_times_order_a_history(shared_daemon, spell):
    rows = [line.rsplit(",", 1) for line in reversed(log_of("").split())]
    logs = [
        "\n".join(["user,item,time", *(f"{pair},{each(int(at) - START)}" for pair, at in rows)])
        for each in (str, spell)
    ]
    plain, fine = (shared_daemon.run(spec_for(shared_daemon, log)) for log in logs)
    assert bits(final_weights(shared_daemon, fine)) == bits(final_weights(shared_daemon, plain))


def test_a_job_of_version_1_keeps_its_columns(shared_daemon):
    daemon, text = shared_daemon, log_of("user_id,event_type,product_id,timestamp", "uwit")
    first = daemon.run(spec_for(daemon, text, item="event_type"))
    with_fitted(daemon, first, 2, "version1", version=None, columns=None, style=None, popular=None)
    resumed = daemon.run(spec_for(daemon, text) | {"model_dir": "version1", "if_exists": "resume"})
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, first))
    assert any('a new job would take "product_id"' in each for each in resumed["warnings"])
    (prediction,) = answer_for(daemon, resumed, [["new"]])["predictions"]
    assert sorted(prediction["items"]) == ["buy", "cart", "view"]

    with_fitted(daemon, first, 2, "version3", version=3)
    error = daemon.refuse(first["spec"] | {"model_dir": "version3", "if_exists": "resume"})
    assert error["code"] == "unsupported"


@pytest.mark.parametrize("warm", [False, True])
def test_a_resolved_spec_of_the_first_release_keeps_its_columns(shared_daemon, warm):
    """It states the vocabulary of the column that was taken for the item, but not its name."""
    daemon, text = shared_daemon, log_of("user_id,event_type,product_id,timestamp", "uwit")
    spec = spec_for(daemon, text, item="event_type")
    if warm:
        with_fitted(daemon, daemon.run(spec), 2, "first", version=None, columns=None, style=None)
        spec["trainer"]["init_from"] = {"path": f"run:first/checkpoints/{step_file(2)}"}
    named = daemon.run(spec)
    resolved = patched(named["spec"], {"data": {"train": {"item": None}}, "model_dir": None})
    job = daemon.run(resolved)
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, named))
    assert any('"user_id" for the user and "event_type" for the item' in w for w in job["warnings"])

    with_fitted(daemon, job, 2, f"cut{warm}")
    resumed = daemon.run(resolved | {"model_dir": f"cut{warm}", "if_exists": "resume"})
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, named))


def test_a_vocabulary_that_no_column_fits_is_refused(shared_daemon):
    resolved = shared_daemon.dry_run(spec_for(shared_daemon, log_of("user,item,time")))["spec"]
    resolved["model"]["layers"][0]["vocabulary"] = 20
    error = shared_daemon.refuse(resolved)
    assert "30 distinct items, and the model's `vocabulary` is 20" in error["message"]


def test_ids_with_and_without_a_point_give_the_clean_files_model(shared_daemon):
    def run(spell):
        rows = [
            f"{spell(user, at)},{spell((user + at) % 30, at)},{at}"
            for at in range(6)
            for user in range(30)
        ]
        return shared_daemon.run(spec_for(shared_daemon, "\n".join(["user,item,time", *rows])))

    clean, mixed = run(lambda id, at: id), run(lambda id, at: float(id) if at % 3 == 2 else id)
    assert bits(final_weights(shared_daemon, mixed)) == bits(final_weights(shared_daemon, clean))
    assert mixed["warnings"] == []


def test_a_history_of_unknown_items_gets_the_most_popular(shared_daemon):
    daemon, text = shared_daemon, log_of("user,item,time")
    job = daemon.run(spec_for(daemon, text))
    known = answer_for(daemon, job, [["i1", "i2"]], k=5)
    answer = answer_for(daemon, job, [["i1", "new", "i2"], ["new", 7], []], k=5)
    assert (known["warnings"], known["predictions"]) == ([], answer["predictions"][:1])

    items, counts = zip(
        *Counter(line.split(",")[1] for line in text.split()[1:]).most_common(5), strict=True
    )
    for prediction in answer["predictions"][1:]:
        assert prediction["items"] == list(items)
        np.testing.assert_allclose(prediction["scores"], np.array(counts) / 120, rtol=1e-6)
    passed_over, without = answer["warnings"]
    assert passed_over.startswith("3 of the 5 items")
    assert without.startswith("2 of the 3 histories")


@pytest.mark.parametrize(
    "spell",
    ["{}.0".format, "{:03}".format, (2**53).__add__, (2**64 - 99).__add__, (10**30).__add__],
)
def test_a_json_number_names_an_item_of_that_value(shared_daemon, spell):
    rows = [f"{user},{spell((user + at) % 30)},{at}" for user in range(30) for at in range(4)]
    job = shared_daemon.run(spec_for(shared_daemon, "\n".join(["user,item,time", *rows])))
    words = [str(spell(item)) for item in (1, 2)]
    numbers = [int(word.removesuffix(".0")) for word in words]
    answer = answer_for(shared_daemon, job, [words, numbers])
    assert (answer["predictions"][1], answer["warnings"]) == (answer["predictions"][0], [])
